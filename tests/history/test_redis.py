"""Redis keys, command counts, and behavior when the server fails."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import provider_drift
from provider_drift.simulator import generate_text
from tests.support.clients import build_json_response, create_client, send_chat
from tests.support.messages import SYSTEM_PROMPT, build_system_message, build_turns, build_user_message
from tests.support.payloads import build_completion
from tests.support.processes import reserve_address, wait_until_passes
from tests.support.redis_server import start_redis


@pytest.fixture
def client(redis, redis_url):
    with redis.Redis.from_url(redis_url) as client:
        client.flushall()
        yield client


def test_every_key_has_a_version_and_a_ttl_and_holds_no_text(client, redis_url, create_worker):
    client.set("provider-drift:2:other", "newer format")
    worker, now = create_worker(redis_url), time.time() + 100
    for turn_count in (1, 3, 5):
        worker.send_call(
            [build_system_message(), *build_turns(turn_count)], now, "Alder", credential=b"private-key"
        )
    worker.start_call([build_user_message(generate_text(2000, "in flight"))], now)
    assert client.getdel("provider-drift:2:other") == b"newer format"
    keys = client.keys()
    assert all(key.startswith(b"provider-drift:1:") and 0 < client.ttl(key) <= 3600 for key in keys)
    data = repr([client.hgetall(key) if client.type(key) == b"hash" else client.get(key) for key in keys])
    assert "Alder" in data
    assert not any(secret in data for secret in ("private-key", "s3cret", SYSTEM_PROMPT[:16]))


def test_command_count_is_bounded_and_independent_of_the_worker_count(client, redis_url, create_worker):
    def count_commands(worker_count, message_count):
        client.flushall()
        messages = [
            {"role": ("user", "assistant")[index % 2], "content": generate_text(60, index)}
            for index in range(message_count + 3)
        ]
        worker, now = create_worker(redis_url), time.time() + 100
        worker.send_call([build_system_message()], now)  # opens the connection
        for _ in range(worker_count):
            create_worker(redis_url).send_call(messages[:-2], now)
        client.config_resetstat()
        worker.send_call(messages, now, "B")
        return client.info("stats")["total_commands_processed"]

    assert count_commands(1, 1000) == count_commands(12, 1000) < 60


def test_hanging_server_delays_neither_calls_nor_the_exit(redis, start_worker_process):
    with start_redis("--requirepass", "s3cret-pw") as (address, server):
        server.send_signal(signal.SIGSTOP)
        # Any call that waited for this timeout would fail the test.
        worker = start_worker_process(f"redis://:s3cret-pw@{address}?socket_timeout=600")
        assert [worker.get_cause("one", upstream) for upstream in "AB"] == ["cold", "upstream_changed"]
        assert "s3cret" not in str(worker.stop())
        server.send_signal(signal.SIGCONT)


def test_sharing_resumes_when_a_server_that_was_killed_under_load_returns(redis, create_worker, caplog):
    address, is_stopping = reserve_address(), threading.Event()
    url = f"redis://:s3cret-pw@{address}"
    workers = [create_worker(url) for _ in range(3)]

    def send_calls(worker):
        causes = []
        while not is_stopping.wait(0.005):
            messages = [build_user_message(generate_text(2000, f"{id(worker)} {len(causes)}"))]
            causes.append([worker.get_cause(messages, time.time(), upstream) for upstream in "AB"])
        return causes

    def check_sharing():
        messages, now = [build_user_message(generate_text(2000, time.time_ns()))], time.time() + 100
        workers[0].send_call(messages, now, "A")
        assert workers[1].get_cause(messages, now + 1, "B") == "upstream_changed"

    def check_warning():
        assert caplog.records

    with ThreadPoolExecutor() as executor:
        try:
            with start_redis("--requirepass", "s3cret-pw", address=address) as (_, server):
                load = executor.submit(send_calls, workers[2])
                check_sharing()
                server.kill()
                wait_until_passes(check_warning)
            with start_redis("--requirepass", "s3cret-pw", address=address):
                wait_until_passes(check_sharing)
        finally:
            is_stopping.set()
    assert {tuple(causes) for causes in load.result()} == {("cold", "upstream_changed")}
    [record] = caplog.records
    assert (address in record.getMessage(), "s3cret" in record.getMessage()) == (True, False)


def test_full_server_still_answers_lookups(redis, create_worker, caplog):
    with start_redis() as (address, _), redis.Redis.from_url(f"redis://{address}") as client:
        now = time.time() + 100
        create_worker(f"redis://{address}").send_call([build_system_message()], now, "A")
        client.config_set("maxmemory", 1)
        assert (
            create_worker(f"redis://{address}").get_cause([build_system_message()], now + 1, "B")
            == "upstream_changed"
        )
    assert ["OutOfMemory" in record.getMessage() for record in caplog.records] == [True]


@pytest.mark.parametrize(
    "url",
    [
        "http://:s3cret@host",
        "s3cret@host:6379",
        "redis://",
        "redis://:s3cret@host:port",
        "redis://:s3cret@host/first",
        "redis://:s3cret/x#@host",
        "redis://host?password=s3cret&unknown=1",
    ],
)
def test_invalid_url_fails_at_once_without_its_password(redis, url):
    with pytest.raises(ValueError, match="history_store must be") as raised:
        provider_drift.instrument(history_store=url)
    assert "s3cret" not in str(raised.getrepr(style="native")).rpartition("ValueError")[2]


def test_url_is_accepted_as_users_type_it(telemetry, client, redis_url, monkeypatch):
    monkeypatch.setenv("PROVIDER_DRIFT_HISTORY_STORE", f" {redis_url.replace('redis', 'REDIS', 1)}/\r\n")
    telemetry.instrument()
    send_chat(create_client(build_json_response(build_completion())), messages=[build_system_message()])
    provider_drift.uninstrument()
    assert client.dbsize() > 0


def test_missing_extra_is_named():
    source = "import sys, provider_drift; sys.modules['redis'] = None; provider_drift.instrument()"
    environment = os.environ | {"PROVIDER_DRIFT_HISTORY_STORE": "rediss://host"}
    result = subprocess.run([sys.executable, "-c", source], env=environment, capture_output=True, text=True)
    assert "HISTORY_STORE is a Redis URL, which needs the extra provider-drift[redis]" in result.stderr
