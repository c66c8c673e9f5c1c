"""Finds the app's line that makes a call."""

import os
import sys
import sysconfig
from collections import deque
from functools import lru_cache
from inspect import CO_ASYNC_GENERATOR, CO_COROUTINE
from types import FrameType
lazy import asyncio

from provider_drift._records import CallSite
from provider_drift._sanitize import sanitize_label

_PACKAGE_DIRECTORY = os.path.dirname(__file__) + os.sep
_PACKAGE_DIRECTORY_NAMES = frozenset(("site-packages", "dist-packages"))


@lru_cache(maxsize=1024)
def _is_app_file(path: str) -> bool:
    library_prefixes = (_PACKAGE_DIRECTORY, sysconfig.get_path("stdlib") + os.sep, "<frozen ")
    return not path.startswith(library_prefixes) and _PACKAGE_DIRECTORY_NAMES.isdisjoint(path.split(os.sep))


def find_call_site() -> CallSite | None:
    """Return the nearest frame outside the standard library, installed packages and this library."""
    frame: FrameType | None = sys._getframe(1)
    is_in_coroutine = False
    while frame and not _is_app_file(frame.f_code.co_filename):
        is_in_coroutine = is_in_coroutine or bool(frame.f_code.co_flags & CO_COROUTINE)
        frame = frame.f_back
    # In a framework's own task, the stack has only the app's line that started the event loop.
    if is_in_coroutine and not (frame and frame.f_code.co_flags & (CO_COROUTINE | CO_ASYNC_GENERATOR)):
        frame = _find_awaiting_frame() or frame
    if frame and (path := sanitize_label(frame.f_code.co_filename)):
        return CallSite(file_path=path, line_number=frame.f_lineno)
    return None


def _find_awaiting_frame() -> FrameType | None:
    """Return the app's nearest frame in the asyncio tasks that await the current one."""
    try:
        graph = asyncio.capture_call_graph()
    except RuntimeError:  # the event loop is not asyncio's, or the graph has a cycle
        return None
    graphs = deque(graph.awaited_by if graph else ())
    while graphs:
        graph = graphs.popleft()
        for entry in graph.call_stack:
            if entry.frame and _is_app_file(entry.frame.f_code.co_filename):
                return entry.frame
        graphs += graph.awaited_by
    return None
