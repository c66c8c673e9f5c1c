"""The default store: an LMDB file that the processes of one user on one host share.

Jobs run on the calling thread. Reads take no lock that another process holds. A writer first tries a
`flock`, so it never blocks on LMDB's mutex; if that is taken, a thread retries the write.
"""

import contextlib
import os
import stat
import threading
import time
from collections import deque
from typing import Any
lazy import fcntl
lazy import tempfile

import msgspec
lazy import lmdb

from provider_drift._errors import is_from_signal_handler, suppress_errors, warn_once
from provider_drift._fork import register_fork_hooks
from provider_drift._history.store import FORMAT_VERSION, Batch, BatchResult, Job, advance_job

_MAX_READER_COUNT, _LOCK_FILE_BYTES = 1000, 2**16
_MIN_MAP_BYTES = 2**18
_GENERATION_SHARE = 0.4
"""Of the file, for each of the two generations. The rest holds the pages that a write copies."""
_GENERATION_NAMES, _YOUNG_INDEX_KEY = (b"0", b"1"), b"young"
_SIZE_CHECK_COUNT = 1024
"""A process measures the young generation this many times while it writes the size of the file."""
_FIRST_OPEN_ATTEMPT_COUNT = 100
_MAX_PENDING_BATCHES = 1024
_WRITE_RETRY_SECONDS, _OPEN_RETRY_SECONDS = 0.002, 5.0

_decode_map = msgspec.msgpack.Decoder(dict[bytes, bytes]).decode
_encode = msgspec.msgpack.encode
_lock = threading.RLock()
_databases: dict[str, _Database] = {}
"""By path. LMDB allows a process to open a file only once."""


def create_store_directory() -> str:
    """Create the user's private directory. Raise `OSError` if the path is anything else."""
    parent = os.environ.get("XDG_RUNTIME_DIR", "").strip() or tempfile.gettempdir()
    path = os.path.join(os.path.abspath(parent), f"provider-drift-{os.geteuid()}")
    with contextlib.suppress(FileExistsError):
        os.mkdir(path, 0o700)
    status = os.lstat(path)
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid():
        raise PermissionError(f"{path!r} is not a directory that user {os.geteuid()} owns")
    if stat.S_IMODE(status.st_mode) != 0o700:
        os.chmod(path, 0o700)
    return path


def _read_keys(young_cursor: Any, transaction: Any, old: Any, keys: list[bytes]) -> dict[bytes, bytes]:
    found = dict(young_cursor.getmulti(keys))
    if len(found) < len(keys):
        found.update(transaction.cursor(old).getmulti([key for key in keys if key not in found]))
    return found


class _Database:
    """Two generations of keys. When the young one is full, the old one is emptied and becomes young."""

    def __init__(self, path: str, map_bytes: int) -> None:
        self.path, self._map_bytes = path, map_bytes
        self._environment: Any = None
        self._generations: list[Any] = []
        self._bytes_until_size_check = 0
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)

    def is_intact(self) -> bool:
        """Return False if the file was deleted, or truncated, after which reading the map would crash."""
        status = os.fstat(self._descriptor)
        return status.st_nlink > 0 and (not self._generations or status.st_size >= self._map_bytes)

    def open_file(self, attempt_count: int) -> None:
        """Open the file, trying the write lock `attempt_count` times."""
        if self._generations:
            return
        # With `writemap`, the map never extends past the file, so a corrupt page cannot cause SIGBUS.
        self._environment = environment = lmdb.open(
            self.path,
            map_size=self._map_bytes,
            subdir=False,
            mode=0o600,
            sync=False,
            writemap=True,
            readahead=False,
            max_dbs=2,
            max_readers=_MAX_READER_COUNT,
            lib_version=0,
        )
        if hasattr(os, "posix_fallocate"):  # nor can a full file system
            os.posix_fallocate(self._descriptor, 0, self._map_bytes)
        environment.reader_check()
        self._page_bytes = environment.stat()["psize"]
        for _ in range(attempt_count):
            if self._try_lock():
                try:
                    self._generations = [environment.open_db(name) for name in _GENERATION_NAMES]
                    return
                finally:
                    fcntl.flock(self._descriptor, fcntl.LOCK_UN)
            time.sleep(_WRITE_RETRY_SECONDS)
        raise TimeoutError("another process holds the write lock")

    def _try_lock(self) -> bool:
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def read_batch(self, batch: Batch) -> BatchResult:
        with self._environment.begin() as transaction:
            young, old = self._get_generations(transaction)
            found = _read_keys(transaction.cursor(young), transaction, old, batch.value_keys + batch.map_keys)
        maps = {key: _decode_map(found.pop(key)) for key in batch.map_keys if key in found}
        return BatchResult(values=found, maps=maps)

    def _get_generations(self, transaction: Any) -> list[Any]:
        """Return the young generation, then the old one."""
        return self._generations[::-1] if transaction.get(_YOUNG_INDEX_KEY) else self._generations

    def try_write(self, batches: deque[Batch]) -> None:
        """Write and remove `batches`, unless another process is writing."""
        if not self._try_lock():
            return
        try:
            while batches:
                try:
                    self._write_batch(batches.popleft())
                except lmdb.MapFullError:
                    self._environment.reader_check()  # a killed reader keeps freed pages in use
                    with self._environment.begin(write=True) as transaction:
                        self._rotate_generations(transaction)
        finally:
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)

    def _write_batch(self, batch: Batch) -> None:
        values = batch.value_writes
        with self._environment.begin(write=True) as transaction:
            young, old = self._get_generations(transaction)
            cursor = transaction.cursor(young)
            found = _read_keys(cursor, transaction, old, list(batch.map_writes))
            for key, changes in batch.map_writes.items():
                fields = _decode_map(found[key]) | changes if key in found else changes
                if None in changes.values():
                    fields = {name: value for name, value in fields.items() if value}
                values[key] = _encode(fields)
            cursor.putmulti(values.items())
            self._bytes_until_size_check -= sum(map(len, values.values()))
            if self._bytes_until_size_check < 0:
                self._bytes_until_size_check = self._map_bytes // _SIZE_CHECK_COUNT
                pages = transaction.stat(young)
                page_count = pages["leaf_pages"] + pages["branch_pages"] + pages["overflow_pages"]
                if page_count * self._page_bytes > self._map_bytes * _GENERATION_SHARE:
                    self._rotate_generations(transaction)

    def _rotate_generations(self, transaction: Any) -> None:
        _, old = self._get_generations(transaction)
        transaction.drop(old, delete=False)
        transaction.put(_YOUNG_INDEX_KEY, b"1" if old is self._generations[1] else b"")

    def delete_files(self) -> None:
        """Delete the files, unless another process has already replaced them."""
        if os.fstat(self._descriptor).st_nlink:
            for path in (f"{self.path}-lock", self.path):
                with contextlib.suppress(OSError):
                    os.unlink(path)

    def close(self) -> None:
        del _databases[self.path]
        if self._environment:
            self._environment.close()
        os.close(self._descriptor)


class LocalStore:
    """Implements `HistoryStore`."""

    is_remote, secret = False, b""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes, self._path = max_bytes, ""
        self._pending_batches: deque[Batch] = deque(maxlen=_MAX_PENDING_BATCHES)
        self._retry_thread: threading.Thread | None = None
        self._next_open_time = 0.0

    def submit_job(self, job: Job) -> None:
        result = None
        while batch := advance_job(job, result):
            if not (result := self._execute_batch(batch, checks_file=result is None)):
                return
        if self._pending_batches and not (self._retry_thread and self._retry_thread.is_alive()):
            self._retry_thread = threading.Thread(
                target=self._retry_writes, name="provider-drift-history", daemon=True
            )
            with contextlib.suppress(RuntimeError):  # without a thread, the next call writes them
                self._retry_thread.start()

    def flush_writes(self, timeout_seconds: float) -> bool:
        if self._retry_thread and self._retry_thread.is_alive():
            self._retry_thread.join(timeout_seconds)
        return not self._pending_batches

    def close(self) -> None:
        """Drop the pending writes. The file stays open for the next `instrument()`."""
        self._pending_batches.clear()

    @suppress_errors
    def _retry_writes(self) -> None:
        delay_seconds = _WRITE_RETRY_SECONDS
        while self._pending_batches:
            time.sleep(delay_seconds)
            delay_seconds = min(delay_seconds * 1.2, 0.1)
            self._execute_batch(Batch(), checks_file=True)

    def _execute_batch(self, batch: Batch, checks_file: bool) -> BatchResult | None:
        """Return None if the store is unavailable."""
        with _lock:
            if time.monotonic() < self._next_open_time:
                return None
            try:
                if batch.value_writes or batch.map_writes:
                    self._pending_batches.append(batch)
                has_reads = bool(batch.value_keys or batch.map_keys)
                database = (not checks_file and _databases.get(self._path)) or self._get_database()
                result = database.read_batch(batch) if has_reads else BatchResult()
                if self._pending_batches:
                    database.try_write(self._pending_batches)
            except (OSError, AttributeError, ImportError, lmdb.Error, msgspec.DecodeError) as error:
                if is_from_signal_handler(error):  # such as the app's TimeoutError
                    raise
                self._handle_error(error)  # AttributeError and ImportError: the platform is not POSIX
                return None
            self._next_open_time = 0.0
            return result

    def _get_database(self) -> _Database:
        if (database := _databases.get(self._path)) and not database.is_intact():
            database.delete_files()
            database.close()
            database = None
        if not database:
            map_bytes = (self._max_bytes // _LOCK_FILE_BYTES - 1) * _LOCK_FILE_BYTES
            if map_bytes < _MIN_MAP_BYTES:
                raise OSError(f"history_mb={self._max_bytes / 1e6:g} is too small for a file")
            # Opening a file with another size would truncate it, so the size is part of the name.
            name = f"history-v{FORMAT_VERSION}-{self._max_bytes}.lmdb"
            self._path = path = os.path.join(create_store_directory(), name)
            database = _databases[path] = _databases.get(path) or _Database(path, map_bytes)
        database.open_file(3 if self._next_open_time else _FIRST_OPEN_ATTEMPT_COUNT)
        return database

    def _handle_error(self, error: Exception) -> None:
        self._pending_batches.clear()
        is_corrupt = not isinstance(
            error,
            OSError | AttributeError | ImportError | lmdb.DiskError | lmdb.LockError | lmdb.ReadersFullError,
        )
        if database := _databases.get(self._path):
            if is_corrupt:
                database.delete_files()
            database.close()
        has_failed_before = self._next_open_time > 0
        # A corrupt file is replaced at once, but only once in a row.
        self._next_open_time = time.monotonic() + (
            0 if is_corrupt and not has_failed_before else _OPEN_RETRY_SECONDS
        )
        warn_once(
            "history store",
            "provider-drift cannot use the history file that this host's workers share (%s). This process "
            "uses its own history until the file is available. Set history_store to a Redis URL or memory.",
            f"{type(error).__name__}: {error}",
        )


def _reset_after_fork() -> None:
    """Close the inherited files: LMDB cannot be used across a fork."""
    _lock._at_fork_reinit()  # type: ignore[attr-defined]
    for database in list(_databases.values()):
        database.close()


register_fork_hooks(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_reset_after_fork)
