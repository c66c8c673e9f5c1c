"""Celery's prefork pool and RQ, on a real Redis. Their children end with `os._exit()`."""

import pytest

from tests.support.assertions import assert_counted_once
from tests.support.redis_server import start_redis


@pytest.fixture(scope="module")
def redis_url():
    with start_redis() as (address, _):
        yield f"redis://{address}/0"


def test_celery_exports_from_recycled_children_and_at_warm_shutdown(runner, redis_url):
    pytest.importorskip("celery")
    source = f"""
        import celery, os, signal
        from celery.concurrency.asynpool import AsynPool

        # By default, an exited child can wait 5 s for its replacement.
        AsynPool.timers = property(lambda pool: {{pool.maintain_pool: 0.1}})

        provider_drift.instrument()
        app = celery.Celery("script", broker="{redis_url}")

        @app.task(name="call")
        def call_model(is_last):
            send_request()
            if is_last:
                os.kill(os.getppid(), signal.SIGTERM)

        for index in range(3):
            call_model.delay(index == 2)
        app.worker_main(["--quiet", "worker", "-c1", "--max-tasks-per-child=2", "--without-mingle"])
    """
    receiver = runner.start_receiver()
    runner.run(source, receiver, PYTHONWARNINGS="ignore", C_FORCE_ROOT="1")
    assert_counted_once(receiver, {"m": 3})


def test_rq_exports_each_job_and_flushes_the_history(runner, redis_url):
    pytest.importorskip("rq")
    source = f"""
        import redis, rq
        from provider_drift._analysis.analyzer import CacheAnalyzer

        CacheAnalyzer.flush_history = lambda *_: print("history", flush=True)
        provider_drift.instrument()
        queue = rq.Queue(connection=redis.Redis.from_url("{redis_url}"))
        for _ in range(3):
            queue.enqueue(send_request)
        rq.Worker.subscribe = lambda _: None  # unsubscribing can wait for a read of 60 s
        rq.Worker([queue], connection=queue.connection).work(burst=True, logging_level="WARNING")
    """
    receiver = runner.start_receiver()
    assert runner.run(source, receiver).split() == ["history"] * 3
    assert_counted_once(receiver, {"m": 3})
