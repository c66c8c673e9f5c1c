"""Passes each descendant's changes to the main process through a Unix socket, so that no file has text."""

import contextlib
import socket

import msgspec

from provider_drift._fork import register_fork_hooks
from provider_drift._invocation import prompt_observers
from provider_drift.cli.explain.recorder import ChangeRecorder
from provider_drift.cli.explain.report import ChangeReport

_SOCKET_TIMEOUT_SECONDS = 1.0


class ExplainProcess:
    """The kernel queues the connections and their data until the main process reads them at exit.

    `listener` is the main process's socket at `socket_path`, or None.
    """

    def __init__(self, socket_path: str, listener: socket.socket | None) -> None:
        self._socket_path, self._listener = socket_path, listener
        self._reset_recorder()
        register_fork_hooks(after_in_child=self._reset_recorder)

    def _reset_recorder(self) -> None:
        self._recorder = ChangeRecorder()

    def observe_prompts(self) -> None:
        prompt_observers.append(lambda prompt, request: self._recorder.observe_prompt(prompt, request))

    def send_changes(self) -> None:
        """Send this descendant's changes, or print them if the main process cannot be reached."""
        if not (report := self._recorder.report).changes:
            return
        try:
            with socket.socket(socket.AF_UNIX) as connection:
                connection.settimeout(_SOCKET_TIMEOUT_SECONDS)
                connection.connect(self._socket_path)
                connection.sendall(msgspec.msgpack.encode(report))
        except OSError, AttributeError:  # Windows has no AF_UNIX
            with open(2, "w", errors="backslashreplace", closefd=False) as stderr:
                print(f"\n{report.format_report()}", file=stderr)

    def format_all_changes(self) -> str:
        """Format the changes of the main process and of the descendants that have exited."""
        report = self._recorder.report
        if listener := self._listener:
            with contextlib.suppress(OSError), listener:  # accept() raises when the queue is empty
                listener.setblocking(False)
                while True:
                    _receive_report(listener.accept()[0], report)
        return report.format_report()


def _receive_report(connection: socket.socket, report: ChangeReport) -> None:
    """Merge the data of `connection` into `report`, unless the sender did not complete it."""
    connection.settimeout(_SOCKET_TIMEOUT_SECONDS)
    with connection, connection.makefile("rb") as file, contextlib.suppress(OSError, msgspec.DecodeError):
        report.merge_report(msgspec.msgpack.decode(file.read(), type=ChangeReport))
