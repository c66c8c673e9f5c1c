"""A store on Redis or Valkey, standalone or cluster. All I/O runs on one background thread."""

import contextlib
import contextvars
import re
import threading
import time
from collections import deque
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.exceptions import RedisClusterException
from redis.retry import Retry

from provider_drift._errors import suppress_errors, warn_once
from provider_drift._history.store import FORMAT_VERSION, Batch, BatchResult, Job, advance_job

KEY_PREFIX = f"provider-drift:{FORMAT_VERSION}:".encode()
_MAX_QUEUED_JOBS, _MAX_ACTIVE_JOBS = 4096, 128
_SOCKET_TIMEOUT_SECONDS = _RECONNECT_SECONDS = 1.0


def is_valid_url(url: str) -> bool:
    try:
        redis.ConnectionPool.from_url(url).make_connection()  # validates the options, without I/O
        parts = urlsplit(url)
    except ValueError, TypeError, redis.RedisError:
        return False
    return bool(parts.hostname and re.fullmatch(r"/*\d*/*", parts.path) and not parts.fragment)


class RedisStore:
    """Implements `HistoryStore`. The batches of all active jobs share one pipeline."""

    is_remote = True

    def __init__(self, url: str, thread_context: contextvars.Context | None = None) -> None:
        self._url, self._thread_context = url, thread_context
        self.secret = (urlsplit(url).password or "").encode()
        self._client: Any = None
        self._thread: threading.Thread | None = None
        self._changed = threading.Condition()
        self._queue: deque[Job] = deque()
        self._is_busy = self._is_closed = False
        self._reconnect_time = 0.0

    def submit_job(self, job: Job) -> None:
        if self._is_closed or time.monotonic() < self._reconnect_time:
            return
        if len(self._queue) >= _MAX_QUEUED_JOBS:
            self._log_failure("too many pending commands")
            return
        with self._changed:
            self._queue.append(job)
            self._is_busy = True
            self._changed.notify_all()
            if self._thread is None:
                self._thread = threading.Thread(
                    target=self._run_loop,
                    name="provider-drift-history",
                    daemon=True,
                    context=self._thread_context,
                )
                self._thread.start()

    def flush_writes(self, timeout_seconds: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not self._is_busy, timeout_seconds)

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def _run_loop(self) -> None:
        active: list[tuple[Job, Batch]] = []
        while not self._is_closed:
            active += self._start_jobs(_MAX_ACTIVE_JOBS - len(active))
            if active:
                active = self._run_round(active) or []
                continue
            with self._changed:
                self._is_busy = bool(self._queue)
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._queue or self._is_closed)
        self._queue.clear()
        self._disconnect()

    def _start_jobs(self, max_count: int) -> list[tuple[Job, Batch]]:
        jobs = [self._queue.popleft() for _ in range(min(max_count, len(self._queue)))]
        return [(job, batch) for job in jobs if (batch := advance_job(job, None))]

    @suppress_errors
    def _run_round(self, active: list[tuple[Job, Batch]]) -> list[tuple[Job, Batch]]:
        """Execute one batch of each job, and return the jobs that have another."""
        try:
            results = self._execute_batches([batch for _, batch in active])
        except (redis.RedisError, RedisClusterException, OSError) as error:
            self._reconnect_time = time.monotonic() + _RECONNECT_SECONDS
            self._queue.clear()
            self._disconnect()
            self._log_failure(type(error).__name__)
            return []
        steps = ((job, advance_job(job, result)) for (job, _), result in zip(active, results, strict=True))
        return [(job, batch) for job, batch in steps if batch]

    def _connect(self) -> Any:
        options: dict[str, Any] = {
            "protocol": 2,
            "socket_timeout": _SOCKET_TIMEOUT_SECONDS,
            "socket_connect_timeout": _SOCKET_TIMEOUT_SECONDS,
            "retry": Retry(NoBackoff(), 1),  # the server may have closed an idle connection
        }
        self._client = redis.Redis.from_url(self._url, **options)
        with contextlib.suppress(redis.ResponseError):  # an ACL may deny INFO
            if self._client.info("cluster").get("cluster_enabled"):
                self._disconnect()
                self._client = redis.RedisCluster.from_url(self._url, **options)
        return self._client

    def _disconnect(self) -> None:
        client, self._client = self._client, None
        if client:
            client.close()

    def _execute_batches(self, batches: list[Batch]) -> list[BatchResult]:
        client = self._client or self._connect()
        pipeline, is_cluster = client.pipeline(transaction=False), isinstance(client, redis.RedisCluster)
        reply_offsets = []
        for batch in batches:
            reply_offsets.append(len(pipeline))
            _queue_commands(pipeline, batch, is_cluster)
        replies = pipeline.execute(raise_on_error=False)
        for index, reply in enumerate(replies):
            if isinstance(reply, Exception):  # a server that is out of memory still answers reads
                if not isinstance(reply, redis.ResponseError):
                    raise reply
                self._log_failure(type(reply).__name__)
                replies[index] = None
        results = []
        for batch, start in zip(batches, reply_offsets, strict=True):
            end = start + len(batch.map_keys)
            maps = zip(batch.map_keys, replies[start:end], strict=True)
            values = replies[end : end + len(batch.value_keys)]
            if values and not is_cluster:
                values = values[0] or ()
            results.append(
                BatchResult(
                    maps={key: fields for key, fields in maps if fields},
                    values={
                        key: value for key, value in zip(batch.value_keys, values, strict=False) if value
                    },
                )
            )
        return results

    def _log_failure(self, reason: str) -> None:
        warn_once(
            "history store",
            "provider-drift cannot use the history store at %s (%s). Calls are unaffected; this process "
            "uses its own history until the store responds. This is logged only once.",
            urlsplit(self._url).netloc.rpartition("@")[2],
            reason,
        )


def _queue_commands(pipeline: Any, batch: Batch, is_cluster: bool) -> None:
    add_command = pipeline.execute_command
    for key in batch.map_keys:
        add_command("HGETALL", KEY_PREFIX + key)
    if is_cluster:  # MGET cannot span slots
        for key in batch.value_keys:
            add_command("GET", KEY_PREFIX + key)
    elif batch.value_keys:
        add_command("MGET", *(KEY_PREFIX + key for key in batch.value_keys))
    for key, value in batch.value_writes.items():
        add_command("SETEX", KEY_PREFIX + key, batch.retention_seconds, value)
    for key, changes in batch.map_writes.items():
        if deleted := [name for name, value in changes.items() if value is None]:
            add_command("HDEL", KEY_PREFIX + key, *deleted)
        if items := [part for item in changes.items() if item[1] is not None for part in item]:
            add_command("HSET", KEY_PREFIX + key, *items)
            add_command("EXPIRE", KEY_PREFIX + key, batch.retention_seconds)
