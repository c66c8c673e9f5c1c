"""Distinguishes processes: workers that share a `service.instance.id` overwrite each other's totals."""

import os
import re
import uuid
from functools import cache
from typing import Any

INSTANCE_ID = "service.instance.id"
_UUID_PATTERN = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


@cache
def _get_random_id(pid: int) -> str:
    return str(uuid.uuid4())


def build_instance_id(configured_id: object) -> str:
    """Return the ID for a private pipeline's resource. `configured_id` is the app's, or None."""
    random_id = _get_random_id(os.getpid())
    # A process cannot tell whether a sibling, such as another program of its pod, has the same ID.
    return f"{configured_id}-{random_id[:8]}" if configured_id else random_id


def get_resource(provider: Any) -> Any:
    config = getattr(provider, "_sdk_config", None)
    return getattr(provider, "resource", None) or getattr(config, "resource", None)


def build_worker_attributes(provider: Any) -> dict[str, str]:
    """Return attributes for each metric point, unless the resource has an ID unique to this process."""
    if not (resource := get_resource(provider)):
        return {}
    resource_id, random_id = str(resource.attributes.get(INSTANCE_ID)), _get_random_id(os.getpid())
    # A newer SDK generates an ID for each process, unless the app sets one.
    is_generated = (
        hasattr(provider, "_handle_fork")
        and _UUID_PATTERN.fullmatch(resource_id)
        and resource_id not in os.environ.get("OTEL_RESOURCE_ATTRIBUTES", "")
    )
    return {} if is_generated or random_id[:8] in resource_id else {INSTANCE_ID: random_id}
