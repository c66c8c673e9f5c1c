"""The default store's directory, size, and behavior under faults."""

import os
import random
import signal
import stat

import pytest

from tests.support.clients import build_json_response, create_client, send_chat
from tests.support.messages import SYSTEM_PROMPT, build_system_message, build_user_message
from tests.support.payloads import build_completion

DIRECTORY_NAME = f"provider-drift-{os.geteuid()}"


def get_cause(telemetry, upstream):
    client = create_client(build_json_response(build_completion(provider=upstream)), api_key="sk-private-key")
    send_chat(client, messages=[build_system_message()])
    return telemetry.last_attributes["provider_drift.miss.cause"]


def find_data_file(runtime_directory):
    [path] = runtime_directory.glob("*/*.lmdb")
    return path


def test_default_store_is_private_and_holds_no_text_or_credential(telemetry, runtime_directory, monkeypatch):
    monkeypatch.delenv("PROVIDER_DRIFT_HISTORY_STORE")
    for upstream, expected in (("Alder", "cold"), ("Birch", "upstream_changed")):
        telemetry.instrument()
        assert get_cause(telemetry, upstream) == expected
    path = find_data_file(runtime_directory)
    assert [stat.S_IMODE(each.stat().st_mode) for each in (path.parent, path)] == [0o700, 0o600]
    data = path.read_bytes()
    assert b"Alder" in data
    assert not any(
        secret.encode() in data for secret in ("private-key", SYSTEM_PROMPT[:16], SYSTEM_PROMPT[-16:])
    )


@pytest.mark.parametrize(
    "settings", [{"history_store": " Memory\r\n"}, {"history_store": "local", "history_mb": 0}]
)
def test_no_file_is_written_when_sharing_is_off(telemetry, runtime_directory, settings):
    for upstream in "AB":
        telemetry.instrument(**settings)
        send_chat(
            create_client(build_json_response(build_completion(provider=upstream))),
            messages=[build_system_message()],
        )
        assert telemetry.last_attributes.get("provider_drift.miss.cause") in ("cold", None)
    assert list(runtime_directory.iterdir()) == []


@pytest.mark.parametrize("fault", ["missing parent", "file", "symbolic link", "other owner"])
def test_unusable_directory_falls_back_to_memory_with_one_warning(
    telemetry, runtime_directory, monkeypatch, caplog, fault
):
    path, target = runtime_directory / DIRECTORY_NAME, runtime_directory / "target"
    target.mkdir()
    if fault == "missing parent":
        monkeypatch.setenv("XDG_RUNTIME_DIR", str(runtime_directory / "missing"))
    elif fault == "file":
        path.touch()
    elif fault == "symbolic link":
        path.symlink_to(target)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: runtime_directory.stat().st_uid + 1)
    telemetry.instrument(history_store="local")
    assert [get_cause(telemetry, upstream) for upstream in "ABC"] == ["cold", *["upstream_changed"] * 2]
    assert ["history_store" in record.getMessage() for record in caplog.records] == [True]
    assert list(runtime_directory.rglob("*.lmdb")) == []


def test_full_store_stays_within_its_size_and_keeps_the_latest_prompts(
    create_worker, runtime_directory, caplog
):
    worker, rng = create_worker("local", 1_000_000), random.Random(1)
    prompts = [[build_user_message(rng.randbytes(rng.choice((4000, 40_000))).hex())] for _ in range(1200)]
    for index, messages in enumerate(prompts, 1):
        worker.send_call(messages, 1000 + index / 100)
    assert sum(path.stat().st_size for path in runtime_directory.glob("*/*")) <= 1_000_000
    causes = [
        create_worker("local", 1_000_000).get_cause(prompts[index], 1020, "B") for index in (0, -50, -1)
    ]
    assert (causes, caplog.records) == (["cold", "upstream_changed", "upstream_changed"], [])


def test_store_of_another_version_or_size_is_left_intact(create_worker, runtime_directory):
    create_worker("local", 2_000_000).send_call([build_system_message()], 1000)
    smaller = find_data_file(runtime_directory)
    newer = smaller.with_name("history-v2-32000000.lmdb")
    newer.write_bytes(b"another format")
    expected = [smaller.read_bytes(), newer.read_bytes()]
    assert create_worker("local").get_cause([build_system_message()], 1001) == "cold"
    assert [smaller.read_bytes(), newer.read_bytes()] == expected


def corrupt_file(path, fault):
    data, rng = bytearray(path.read_bytes()), random.Random(fault)
    if fault == "overwritten":
        data = rng.randbytes(len(data))
    elif fault == "truncated":
        data = data[:10_000]
    elif fault == "pages overwritten":
        data[8192:] = rng.randbytes(len(data) - 8192)
    else:
        for _ in range(20_000):
            data[rng.randrange(8192, 100_000)] = rng.randrange(256)
    path.write_bytes(data)


@pytest.mark.parametrize("fault", ["overwritten", "truncated", "pages overwritten", "bytes changed"])
def test_corrupt_file_is_replaced(start_worker_process, runtime_directory, fault):
    first = start_worker_process(PROVIDER_DRIFT_HISTORY_MB="1")
    first.get_cause("before", "A")
    corrupt_file(find_data_file(runtime_directory), fault)
    # One worker has the corrupt file open, and one opens it afterwards.
    second = start_worker_process(PROVIDER_DRIFT_HISTORY_MB="1")
    assert [worker.get_cause(index, "A") for index, worker in enumerate((first, second) * 2)] == ["cold"] * 4
    assert [first.get_cause("after", "A"), second.get_cause("after", "B")] == ["cold", "upstream_changed"]
    assert all(len(worker.stop()) <= 1 for worker in (first, second))


def test_worker_killed_during_a_write_blocks_no_call_and_loses_no_entry(start_worker_process):
    victim, survivor, reader = (start_worker_process() for _ in range(3))
    assert reader.get_cause("warm-up of the reader", "A") == "cold"
    assert [victim.get_cause("one", "A"), survivor.get_cause("warm-up", "A")] == ["cold", "cold"]
    victim.get_cause(None, None, "hold")
    assert [survivor.get_cause("one", "B"), survivor.get_cause("two", "A")] == ["upstream_changed", "cold"]
    assert reader.get_cause("one", "C") == "upstream_changed"
    victim.process.send_signal(signal.SIGKILL)
    victim.process.wait()
    assert survivor.get_cause("three", "A") == "cold"
    assert reader.get_cause("two", "B") == "upstream_changed"
    assert survivor.stop() == reader.stop() == []
