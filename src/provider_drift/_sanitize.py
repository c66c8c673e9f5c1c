"""Makes names from users and gateways safe for a metric label, a span and a terminal."""

from xxhash import xxh3_64_hexdigest

MAX_LABEL_LENGTH = 200


def escape_text(text: str) -> str:
    """Replace each character of `text` that is not printable with its escape sequence."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def sanitize_label(value: object) -> str | None:
    """Return `value` as printable text within `MAX_LABEL_LENGTH`, or None if it is empty or not a string."""
    if not isinstance(value, str):
        return None
    text = value.strip()  # also converts a str enum to its value
    if len(text) <= MAX_LABEL_LENGTH and text.isprintable():
        return text or None
    escaped = escape_text(text[: MAX_LABEL_LENGTH + 1])
    if len(escaped) <= MAX_LABEL_LENGTH:
        return escaped
    # The hash distinguishes long names that share a prefix.
    return f"{escaped[: MAX_LABEL_LENGTH - 9]}~{xxh3_64_hexdigest(text.encode(errors='replace'))[:8]}"
