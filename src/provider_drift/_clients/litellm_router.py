"""Passes the session ID of autofix to a LiteLLM `Router`, before it selects a deployment."""

from collections.abc import Awaitable, Callable
from functools import partial
from types import ModuleType
from typing import Any

from provider_drift import _state
from provider_drift._clients.call import Args
from provider_drift._clients.patching import patch_method
from provider_drift._clients.request_info import current_routed_conversation, hash_credentials
from provider_drift._errors import suppress_errors
from provider_drift._formats.decoding import get_nested
from provider_drift._records import Api
lazy from provider_drift._rewrite.conversation import Conversation, identify_conversation
lazy from provider_drift._rewrite.routing import has_app_routing

# The API and the metadata argument of each method. The sync methods ignore session affinity.
_METHODS: dict[str, tuple[Api, str]] = {
    "acompletion": ("chat", "metadata"),
    "aresponses": ("responses", "litellm_metadata"),
}


def patch_client(module: ModuleType) -> bool:
    """Wrap the methods that this version has. Calls are measured without them, so return True."""
    core_class = vars(module).get("RustCore", object)
    for name in _METHODS.keys() & vars(core_class).keys():
        patch_method(core_class, name, partial(_wrap_method, *_METHODS[name]))
    return True


def _wrap_method(
    api: Api, metadata_name: str, wrapped: Any, router: Any, args: Args, kwargs: dict[str, Any]
) -> Any:
    settings = _state.active.settings if _state.active else None
    if settings and "affinity" in settings.autofix:
        if routed := _add_session_id(api, metadata_name, router, args, kwargs, settings.autofix_holdout):
            return _route_call(routed[0], partial(wrapped, *args, **routed[1]))
    return wrapped(*args, **kwargs)


async def _route_call(conversation: Conversation, call: Callable[[], Awaitable[Any]]) -> Any:
    outer = current_routed_conversation.get()
    current_routed_conversation.set(conversation)
    try:
        return await call()
    finally:
        current_routed_conversation.set(
            outer
        )  # reset() would raise if another context finalizes the coroutine


@suppress_errors
def _add_session_id(
    api: Api, metadata_name: str, router: Any, args: Args, kwargs: dict[str, Any], holdout_share: float
) -> tuple[Conversation, dict[str, Any]] | None:
    """Return the conversation and the call's keyword arguments, or None if autofix does not route it."""
    arguments = dict(zip(("model", "messages"), args, strict=False)) | kwargs
    model_group = str(arguments.get("model"))
    if not _has_session_affinity(router, model_group) or has_app_routing(arguments, {}):
        return None
    if arguments.get("previous_response_id") or not (conversation := identify_conversation(api, arguments)):
        return None
    if conversation.assign_group(holdout_share) == "holdout":
        return conversation, kwargs
    deployments = router.get_model_list(model_name=model_group) or ()
    keys = sorted({str(get_nested(each, "litellm_params", "api_key") or "") for each in deployments})
    session = {"session_id": conversation.derive_session_id(hash_credentials(keys))}
    return conversation, kwargs | {metadata_name: {**(kwargs.get(metadata_name) or {}), **session}}


def _has_session_affinity(router: Any, model_group: str) -> bool:
    for check in getattr(router, "optional_callbacks", None) or ():
        group_checks = get_nested(getattr(check, "model_group_affinity_config", None), model_group)
        is_default_enabled = group_checks is None and getattr(check, "enable_session_id_affinity", False)
        if is_default_enabled or "session_affinity" in (group_checks or ()):
            return True
    return False
