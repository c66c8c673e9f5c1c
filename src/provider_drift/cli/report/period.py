"""Parses and formats the times that bound a report."""

import argparse
import re
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from provider_drift.cli.errors import CommandError

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_DURATION_PATTERN = re.compile(
    r"(\d{1,9}(?:\.\d{1,9})?) *"
    r"(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?|w(?:eeks?)?) *",
    re.ASCII,
)
_DAYS_AGO = {"today": 0, "yesterday": 1}
_MAX_AGE_DAYS = 3650


class Period(NamedTuple):
    """Unix times. A sample at `start_time` belongs to the previous period."""

    start_time: int
    end_time: int

    @property
    def duration_seconds(self) -> int:
        return self.end_time - self.start_time


def parse_time(text: str, option: str, now: int) -> int:
    """Return the Unix time for `text`: a duration before `now`, a day's name, ISO 8601 or Unix time."""
    if (unix_time := _convert_time(text.strip(), now)) is None:
        raise CommandError(
            f"{option} must be a duration such as 7d or 90min, `yesterday`, `today`, "
            "or a time such as 2027-01-05T14:30Z."
        )
    if unix_time < now - _MAX_AGE_DAYS * _UNIT_SECONDS["d"]:
        raise CommandError(f"{option} is more than {_MAX_AGE_DAYS} days ago.")
    return int(unix_time)


def _convert_time(text: str, now: int) -> float | None:
    if re.fullmatch(r"\d+ *M", text):
        return None  # months in Grafana, minutes in lower case
    text = text.lower().removeprefix("now-").removesuffix(" ago")
    if text == "now":
        return now
    if text in _DAYS_AGO:
        day = datetime.fromtimestamp(now) - timedelta(days=_DAYS_AGO[text])
        return day.replace(hour=0, minute=0, second=0).timestamp()
    if text and not _DURATION_PATTERN.sub("", text):
        return now - sum(
            float(count) * _UNIT_SECONDS[unit[0]] for count, unit in _DURATION_PATTERN.findall(text)
        )
    if re.fullmatch(r"\d{10}(\.\d+)?", text):
        return float(text)
    try:
        return datetime.fromisoformat(re.sub(r" *(utc|z)$", "Z", text).upper()).timestamp()
    except ValueError, OverflowError:
        return None


def read_periods(options: argparse.Namespace, now: int) -> list[Period]:
    """Return the report's period, or its two parts if `--compare-at` is given."""
    start_time = parse_time(options.since, "--since", now)
    end_time = min(parse_time(options.until, "--until", now), now)
    if start_time >= end_time:
        raise CommandError(f"--since must be before the end of the period, {format_time(end_time)}.")
    period = Period(start_time=start_time, end_time=end_time)
    if options.compare_at is None:
        return [period]
    split_time = parse_time(options.compare_at, "--compare-at", now)
    if not start_time < split_time < end_time:
        raise CommandError(f"--compare-at must be inside the period, {format_period(period)}; see --since.")
    return [period._replace(end_time=split_time), period._replace(start_time=split_time)]


def format_time(unix_time: float) -> str:
    return f"{datetime.fromtimestamp(unix_time, UTC):%Y-%m-%dT%H:%M:%SZ}"


def format_period(period: Period) -> str:
    return f"from {format_time(period.start_time)} to {format_time(period.end_time)}"
