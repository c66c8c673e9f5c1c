"""Recognizes the values that typically change a prompt: dates, times, UUIDs and counters."""

import re

_SEARCH_LENGTH = 64
_MONTH = (
    r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?"
    r"|Sep(?:t|tember)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)"
)
_WEEKDAY = r"(?:(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day|Mon|Tue|Wed|Thu|Fri|Sat|Sun)"
_DAY, _YEAR = r"\d\d?(?:st|nd|rd|th)?", r"20\d\d"
_DATE = (
    rf"(?:{_WEEKDAY},? )?(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d{{4}}|\d\d)"
    rf"|(?:{_DAY} )?{_MONTH}(?: +{_DAY}\b)?(?:,? {_YEAR})?)"
)
_TIME = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AaPp][Mm]|Z)?"
_PATTERNS = {
    name: re.compile(rf"(?<![^\W_])(?:{pattern})(?![^\W_])")
    for name, pattern in {
        "a UUID": r"(?i:[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12})",
        "a date and time": rf"{_DATE}(?:T|,? | at ){_TIME}",
        "a date": rf"{_DATE}|{_WEEKDAY}",
        "a time": rf"{_TIME}|[12]\d{{9}}(?:\.\d+|\d{{3}}|\d{{9}})?",
        "a date (a year)": _YEAR,
        "a random ID": r"(?=\d*[a-f])(?=[a-f]*\d)[0-9a-f]{8,}",
        "a counter": r"(?<!\d\.)\d+(?!\.\d)",
    }.items()
}
"""The first pattern that matches names the value."""


def find_value(text: str, offset: int) -> tuple[str, int] | None:
    """Return the type and the start of the value in `text` that contains `offset` or ends there."""
    for name, pattern in _PATTERNS.items():
        for match in pattern.finditer(text, max(0, offset - _SEARCH_LENGTH), offset + _SEARCH_LENGTH):
            if match.start() <= offset <= match.end():
                return name, match.start()
    return None
