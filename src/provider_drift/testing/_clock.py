"""Selects and sets the time of each run."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

try:
    import time_machine
except ModuleNotFoundError as error:
    error.add_note("provider_drift.testing needs the extra: pip install 'provider-drift[testing]'")
    raise

_MIN_CLOCK_OFFSET = timedelta(days=400)
_CLOCK_STEP = timedelta(days=1, hours=1, minutes=7, seconds=11)
_DATE_FIELDS = "%Y %m %d %a %V %H %I %p %M %S"


def select_start_times() -> tuple[datetime, datetime]:
    """Return now, and a later time at which every date field differs, in UTC and in local time."""

    def list_fields(instant: datetime) -> list[object]:
        zoned_times = (instant, instant.astimezone())
        quarters = [(each.month - 1) // 3 for each in zoned_times]
        return [*quarters, *(field for each in zoned_times for field in each.strftime(_DATE_FIELDS).split())]

    first = datetime.now(UTC)
    second = first + _MIN_CLOCK_OFFSET
    while any(old == new for old, new in zip(list_fields(first), list_fields(second), strict=True)):
        second += _CLOCK_STEP
    return first, second


@contextmanager
def set_clock(start_time: datetime) -> Iterator[Callable[[float], None]]:
    """Run the clock from `start_time`. Yield a function that advances it by a number of seconds."""
    format_time = time.asctime
    # time-machine does not patch these two functions.
    patch_formatters = patch.multiple(
        time,
        asctime=lambda fields=None: format_time(fields or time.localtime()),
        ctime=lambda seconds=None: format_time(time.localtime(seconds)),
    )
    with time_machine.travel(start_time.timestamp()) as clock, patch_formatters:
        yield clock.shift
