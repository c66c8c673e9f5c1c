"""Runs a scenario twice against stub responses, and fails if its prompts change."""

import asyncio
import contextlib
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from provider_drift._call_site import find_call_site
from provider_drift.testing._clock import select_start_times, set_clock
from provider_drift.testing._comparison import find_problems, format_problems
from provider_drift.testing._isolation import isolate_clients
from provider_drift.testing._replies import Responder, Response
from provider_drift.testing._run import CallLimitError, ScenarioRun

_assertion_lock = threading.RLock()
"""The patches and the clock are global."""


def assert_stable_prefix(
    scenario: Callable[[], object], responses: Iterable[Response] | Responder | None = None
) -> None:
    """Run `scenario` twice, over a year apart, and raise `AssertionError` if a prompt's prefix changes.

    No request of a supported client is sent, and no API key is needed.

    Args:
        scenario: A function without arguments, sync or async, that makes the app's calls.
        responses: One response for each call of a run, in order, or a function that takes the request's
            JSON body and returns one. A response is a text, a `ToolCall` or a list of them, a `Reply`,
            or the API's response body. None, and any call after the last item, gets a generated stub.
    """
    __tracebackhide__ = True
    if not callable(scenario):
        raise TypeError(f"scenario must be a function without arguments, not {type(scenario).__name__}")
    if isinstance(responses, str | dict):
        raise TypeError(f"responses must be a list or a function, not {type(responses).__name__}")
    replayable = responses if callable(responses) else list(responses or ())
    runs = [ScenarioRun(replayable, find_call_site()) for _ in range(2)]
    with _assertion_lock, contextlib.closing(_AwaitableRunner()) as runner:
        for run, start_time in zip(runs, select_start_times(), strict=True):
            with isolate_clients(run), set_clock(start_time) as run.advance_clock:
                try:
                    if inspect.isawaitable(result := scenario()):
                        runner.run_awaitable(result)
                except* CallLimitError:
                    pass  # reported below
                finally:
                    run.raise_stub_error()
            if failure := run.describe_failure(is_first=run is runs[0]):
                raise AssertionError(failure)
    if problems := find_problems(runs[0].calls, runs[1].calls):
        raise AssertionError(format_problems(problems))


class _AwaitableRunner:
    """Uses one event loop for both runs, since the app's locks and queues bind to the first."""

    def __init__(self) -> None:
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)

    def run_awaitable(self, awaitable: Awaitable[object]) -> None:
        async def await_result() -> None:
            await awaitable

        context = contextvars.copy_context()
        _call_outside_loop(lambda: self._runner.run(await_result(), context=context))

    def close(self) -> None:
        _call_outside_loop(self._runner.close)


def _call_outside_loop(function: Callable[[], None]) -> None:
    """Call `function`, on another thread if this one runs an event loop."""
    if asyncio._get_running_loop() is None:
        function()
    else:
        with ThreadPoolExecutor(max_workers=1) as executor:
            executor.submit(function).result()
