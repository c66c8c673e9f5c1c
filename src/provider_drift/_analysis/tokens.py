"""Estimates the token count of a prefix from its size, without a tokenizer."""

from provider_drift._history.store import CacheEntry
from provider_drift._prompts.fingerprint import PromptFingerprint

# From digits and CJK to indented text.
MIN_BYTES_PER_TOKEN, TYPICAL_BYTES_PER_TOKEN, MAX_BYTES_PER_TOKEN = 1.5, 4, 6


def estimate_tokens(
    prefix_bytes: int,
    fingerprint: PromptFingerprint,
    input_tokens: int,
    earlier: CacheEntry | None = None,
    cached_tokens: int = 0,
) -> tuple[int, int]:
    """Return an estimate and a lower bound of the tokens in the first `prefix_bytes` of a prompt.

    The shorter of this prompt and an `earlier` one with the same prefix gives the bytes per token.
    `cached_tokens` is what a hit on exactly this prefix has read, or 0 if unknown.
    """
    if not prefix_bytes:
        return 0, 0
    size_bytes, token_count, media_end = fingerprint.size_bytes, input_tokens, fingerprint.media_end
    if earlier and earlier.input_tokens and prefix_bytes <= earlier.size_bytes < size_bytes:
        size_bytes, token_count, media_end = earlier.size_bytes, earlier.input_tokens, earlier.media_end
    estimate = token_count * prefix_bytes / size_bytes
    lower_bound = min(estimate * 0.6, prefix_bytes / MAX_BYTES_PER_TOKEN)
    if media_end > prefix_bytes:  # an image can have any number of tokens
        estimate = min(estimate, prefix_bytes / TYPICAL_BYTES_PER_TOKEN)
    else:
        max_suffix_tokens = (size_bytes - prefix_bytes) / MIN_BYTES_PER_TOKEN
        lower_bound = max(lower_bound, min(token_count - max_suffix_tokens, estimate))
    if cached_tokens and lower_bound * 0.9 <= cached_tokens <= estimate * 1.5:
        estimate = cached_tokens
    return min(round(estimate), input_tokens), min(int(lower_bound), input_tokens)
