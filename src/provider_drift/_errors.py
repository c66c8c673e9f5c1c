"""Contains the library's internal errors, and logs its warnings."""

import functools
import inspect
import logging
import signal
import traceback
from collections.abc import Callable, Hashable
from itertools import pairwise

logger = logging.getLogger("provider_drift")
error_observers: list[Callable[[Exception], None]] = []
"""Called with every suppressed error, so that a test suite can fail on it."""
_logged_warnings: dict[Hashable, object] = {}


def warn_once(key: Hashable, message: str, *args: object) -> None:
    token = object()
    if _logged_warnings.setdefault(key, token) is token:
        logger.warning(message, *args)


def _get_handler_code(handler: object) -> object:
    while isinstance(handler, functools.partial):
        handler = handler.func
    function = handler if inspect.isroutine(handler) else type(handler).__call__
    return getattr(function, "__code__", None)


def is_from_signal_handler(error: BaseException) -> bool:
    """Return whether a signal handler raised `error`, as RQ's job timeout and Celery's time limit do."""
    handler_codes = [_get_handler_code(signal.getsignal(number)) for number in signal.valid_signals()]
    for (interrupted_frame, _), (frame, _) in pairwise(traceback.walk_tb(error.__traceback__)):
        # A handler that has uninstalled itself is recognized by its `frame` argument.
        arguments = inspect.getargvalues(frame)
        values = [arguments.locals.get(name) for name in arguments.args]
        if type(variadic := arguments.locals.get(arguments.varargs or "")) is tuple:
            values += variadic
        if frame.f_code in handler_codes or any(value is interrupted_frame for value in values):
            return True
    return False


def log_internal_error(error: Exception, location: str) -> None:
    """Log the type and traceback of `error`. Its message is omitted: it can quote a prompt or a key."""
    for observer in error_observers:
        observer(error)
    name, frames = type(error).__name__, "".join(traceback.format_tb(error.__traceback__))
    message = "provider-drift ignored %s in %s; the call is unaffected.\n%s"
    warn_once((location, name), message, name, location, frames)


def suppress_errors[**P, T](function: Callable[P, T]) -> Callable[P, T | None]:
    """Make `function` log an `Exception` and return None instead of raising it.

    An exception from one of the app's signal handlers is the app's, and propagates.
    """

    @functools.wraps(function)
    def call_function(*args: P.args, **kwargs: P.kwargs) -> T | None:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            if is_from_signal_handler(error):
                raise
            log_internal_error(error, function.__qualname__)
            return None

    return call_function
