"""The workload name and labels of the calls that start in a block or a function."""

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator, Mapping
from contextvars import ContextVar
from typing import Any, cast

from provider_drift._records import Workload
from provider_drift._sanitize import sanitize_label

MAX_LABEL_COUNT = 32

current_workload: ContextVar[Workload] = ContextVar("provider_drift.workload", default=Workload())  # noqa: B039


def normalize_label_key(key: object) -> str | None:
    return (sanitize_label(key) or "").lower() or None


class WorkloadScope:
    """A context manager and a decorator. A label whose value is None or empty is removed."""

    def __init__(self, name: str | None, labels: Mapping[str, object]) -> None:
        self._name, self._labels = name, labels

    def __enter__(self) -> None:
        self._outer = outer = current_workload.get()
        labels = dict[str | None, str | None](outer.labels)
        for key, value in self._labels.items():
            labels[normalize_label_key(key)] = sanitize_label(
                value if isinstance(value, str | None) else str(value)
            )
        pairs = [(key, value) for key, value in labels.items() if key and value][-MAX_LABEL_COUNT:]
        current_workload.set(Workload(name=self._name or outer.name, labels=tuple(sorted(pairs))))

    def __exit__(self, *error: object) -> None:
        current_workload.set(self._outer)  # reset() would raise in a generator that another task closes

    def __call__[F: Callable[..., Any]](self, function: F) -> F:
        create_scope = functools.partial(WorkloadScope, self._name, self._labels)

        def call_function(*args: Any, **kwargs: Any) -> Any:
            with create_scope():
                return function(*args, **kwargs)

        async def await_function(*args: Any, **kwargs: Any) -> Any:
            with create_scope():
                return await function(*args, **kwargs)

        # A generator's scope covers each step, so that its consumer's own calls are not labeled.
        def run_generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            generator = function(*args, **kwargs)
            resume, value = generator.send, None
            while True:
                try:
                    with create_scope():
                        item = resume(value)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, value = generator.send, (yield item)
                except BaseException as error:
                    resume, value = generator.throw, error

        async def run_async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
            generator = function(*args, **kwargs)
            resume, value = generator.asend, None
            while True:
                try:
                    with create_scope():
                        item = await resume(value)
                except StopAsyncIteration:
                    return
                try:
                    resume, value = generator.asend, (yield item)
                except BaseException as error:
                    resume, value = generator.athrow, error

        wrappers: list[tuple[Callable[[Any], bool], Callable[..., Any]]] = [
            (inspect.iscoroutinefunction, await_function),
            (inspect.isgeneratorfunction, run_generator),
            (inspect.isasyncgenfunction, run_async_generator),
        ]
        wrapper = next((wrapper for applies_to, wrapper in wrappers if applies_to(function)), call_function)
        return cast("F", functools.wraps(function)(wrapper))
