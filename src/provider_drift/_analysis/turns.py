"""Links a request to the previous turn of its conversation, where the prefix history cannot.

That is the case under another API key or model, and with `previous_response_id`.
"""

from collections.abc import Callable

from xxhash import xxh3_64_digest, xxh3_64_intdigest

from provider_drift._analysis.in_flight import InFlightRequest
from provider_drift._history.store import TurnRecord
from provider_drift._prompts.fingerprint import PromptFingerprint
from provider_drift._prompts.segments import ParsedPrompt

_MIN_TURN_BYTES = 1024


def hash_response_id(response_id: str, endpoint_key: int) -> bytes:
    return xxh3_64_digest(response_id.encode(errors="replace"), endpoint_key)


def hash_turns(prompt: ParsedPrompt, fingerprint: PromptFingerprint, endpoint_key: int) -> list[bytes | None]:
    """Return the keys of this turn and of the previous one. A key is None if the turn is absent or short."""
    if prompt.previous_response_id:
        return [None, hash_response_id(prompt.previous_response_id, endpoint_key)]
    segments, ends = prompt.segments, fingerprint.segment_ends
    if fingerprint.size_bytes < _MIN_TURN_BYTES:
        return [None, None]
    # A prompt's size, with its segments up to the first user message and its last one, identifies it.
    seed = endpoint_key
    for segment in segments[: fingerprint.find_segment(fingerprint.system_prompt_end) + 1]:
        seed = xxh3_64_intdigest(segment.data, seed)
    return [
        xxh3_64_digest(segments[count - 1].data, seed ^ ends[count])
        if ends[count] >= _MIN_TURN_BYTES
        else None
        for count in (len(segments), fingerprint.find_turn_start())
    ]


def select_previous_turn(
    request: InFlightRequest, find_turn: Callable[[bytes], TurnRecord | None]
) -> TurnRecord | None:
    """Return the previous turn if the request is chained, or if that turn had another API key or model."""
    turn = find_turn(request.previous_turn_key) if request.previous_turn_key else None
    if turn is None or request.is_chained:
        return turn
    # An evaluation sends this same prompt to several models.
    is_repeated = request.turn_key and find_turn(request.turn_key)
    return turn if list_identity_changes(request, turn) and not is_repeated else None


def list_identity_changes(request: InFlightRequest, turn: TurnRecord) -> list[str]:
    identity = request.identity
    changes = {
        "api_key": turn.account_hash != identity.account_hash,
        "model": turn.request_model != identity.model,
    }
    return [name for name, is_changed in changes.items() if is_changed]
