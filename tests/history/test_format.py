"""A store that format version 1 wrote keeps working.

`python -m tests.history.test_format` writes the fixture of a new version. Never rewrite an existing one.
"""

import gzip
import os
import random
import tempfile
from pathlib import Path

import pytest

from provider_drift._history.local import create_store_directory
from provider_drift._history.store import FORMAT_VERSION
from tests.history.fleet import INPUT_USD, READ_USD, Worker

HISTORY_BYTES, START_TIME = 400_000, 4_000_000_000
FIXTURES = sorted(Path(__file__).parent.glob("fixtures/*.lmdb.gz"))


def build_messages(message_count, clock="9:00"):
    texts = [random.Random(index).randbytes(3000).hex(" ", 3) for index in range(message_count)]
    messages = [
        {"role": ("assistant", "user")[index % 2], "content": text} for index, text in enumerate(texts)
    ]
    return [{"role": "system", "content": f"It is {clock}. {texts[0]}"}, *messages[1:]]


def write_fixture():
    with tempfile.TemporaryDirectory() as directory:
        os.environ["XDG_RUNTIME_DIR"] = directory
        worker = Worker("local", HISTORY_BYTES)
        for index, cached_tokens in enumerate((0, 2000, 5000)):
            worker.send_call(build_messages(2 * index + 2), START_TIME + index, "A", cached_tokens)
        worker.start_call([{"role": "user", "content": "pending " * 1000}], START_TIME + 3)
        [path] = Path(directory).glob("*/*.lmdb")
        with (Path(__file__).parent / "fixtures" / f"{path.name}.gz").open("xb") as file:
            file.write(gzip.compress(path.read_bytes(), mtime=0))


def test_current_version_has_a_fixture():
    assert f"history-v{FORMAT_VERSION}-{HISTORY_BYTES}.lmdb.gz" in [path.name for path in FIXTURES]


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.stem)
def test_stored_history_gives_each_kind_of_evidence(fixture, create_worker):
    Path(create_store_directory(), fixture.stem).write_bytes(gzip.decompress(fixture.read_bytes()))

    def send_call(messages, upstream="A", **options):
        return create_worker("local", HISTORY_BYTES).send_call(messages, START_TIME + 10, upstream, **options)

    assert send_call([{"role": "user", "content": "pending " * 1000}]).miss.cause == "concurrent"
    assert send_call(build_messages(8), credential=b"other").miss.changed_at == "api_key"
    assert send_call(build_messages(8, "10:00")).miss.changed_at == "messages[0]"
    result = send_call(build_messages(8), "B")
    assert (result.miss.cause, result.miss.warm_upstream) == ("upstream_changed", "A")
    assert result.waste_usd == pytest.approx(result.miss.missed_tokens * (INPUT_USD - READ_USD))


if __name__ == "__main__":
    write_fixture()
