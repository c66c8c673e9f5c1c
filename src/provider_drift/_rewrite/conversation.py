"""Identifies a request's conversation from its opening messages, equally in every process."""

from collections.abc import Iterator, Mapping
from hashlib import blake2b
from typing import Any

from msgspec import Struct

from provider_drift._formats.decoding import get_nested
from provider_drift._formats.prompt_builder import MAX_MESSAGE_COUNT
from provider_drift._gateways.hints import MARKER_FIELDS
from provider_drift._prompts.segments import SYSTEM_ROLES, encode_sorted
from provider_drift._records import Api, AutofixGroup

_USER_PREFIX_BYTES = 1024
_DIGEST_BYTES = 16


class Conversation(Struct, frozen=True, kw_only=True, gc=False):
    digest: bytes
    """Not keyed, so it would confirm a guess of the prompt. It never leaves the process."""
    is_first_turn: bool

    def derive_session_id(self, credential_hash: bytes) -> str:
        """Return an ID that only a holder of the credentials can compute from a guess of the prompt."""
        return f"pd-{blake2b(self.digest, key=credential_hash, digest_size=_DIGEST_BYTES).hexdigest()}"

    def assign_group(self, holdout_share: float) -> AutofixGroup:
        """Return the group, which is independent of the credentials, the endpoint and the model."""
        return "holdout" if int.from_bytes(self.digest[:4]) < holdout_share * 2**32 else "treatment"


def identify_conversation(api: Api, body: Mapping[str, Any]) -> Conversation | None:
    """Hash the system prompt and the start of the first user message. Return None if `body` lacks them."""
    try:
        return _hash_opening(api, body)
    except TypeError, ValueError, OverflowError, RecursionError:
        return None  # the body is not JSON, which the client reports


def _hash_opening(api: Api, body: Mapping[str, Any]) -> Conversation | None:
    if api == "embeddings" or get_nested(body.get("thread"), "type") == "continue":
        return None
    hasher = blake2b(digest_size=_DIGEST_BYTES)
    if stored := api == "responses" and body.get("conversation"):
        hasher.update(str(get_nested(stored, "id") or stored).encode(errors="replace"))
        return Conversation(digest=hasher.digest(), is_first_turn=True)
    messages = body.get({"responses": "input", "completions": "prompt"}.get(api, "messages"))
    if isinstance(messages, str) or api == "completions":
        messages = [{"role": "user", "content": messages}]
    if not isinstance(messages, list | tuple) or len(messages) > MAX_MESSAGE_COUNT:
        return None
    roles = [get_nested(message, "role") for message in messages]
    if "user" not in roles:
        return None
    user_index = roles.index("user")
    system_contents = [body.get("system") or body.get("instructions")]
    system_contents += [
        messages[index].get("content") for index in range(user_index) if roles[index] in SYSTEM_ROLES
    ]
    for content in system_contents:
        for data in _encode_parts(content):
            hasher.update(data)
    user_prefix = b""
    for data in _encode_parts(messages[user_index].get("content")):
        user_prefix += data[: _USER_PREFIX_BYTES - len(user_prefix)]
        if len(user_prefix) == _USER_PREFIX_BYTES:
            break
    hasher.update(b"\xff" + user_prefix)  # the separator does not occur in UTF-8
    # An assistant message at the end is a prefill. An item without a role is a tool call or its output.
    later_roles = roles[user_index + 1 : -1 if roles[-1] == "assistant" else None]
    is_first_turn = "assistant" not in later_roles and None not in later_roles
    return Conversation(digest=hasher.digest(), is_first_turn=is_first_turn)


def _encode_parts(content: Any) -> Iterator[bytes]:
    """Yield equal bytes for a string and for its text part, with or without a marker."""
    for part in content if isinstance(content, list | tuple) else [content]:
        if isinstance(text := part.get("text") if type(part) is dict else part, str):
            yield text.encode(errors="replace")
        elif type(part) is dict:  # hashed whole, since files of one format start with the same bytes
            fields = {key: value for key, value in part.items() if key not in MARKER_FIELDS}
            yield blake2b(encode_sorted(fields), digest_size=_DIGEST_BYTES).digest()
