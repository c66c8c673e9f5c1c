"""Writes past samples to a real Prometheus through its remote write API."""

import contextlib
import struct
import urllib.request
from collections import defaultdict

from . import servers

# Prometheus rejects a sample that is over an hour older than its latest one.
BATCH_SECONDS = 3000
_no_proxy_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@contextlib.contextmanager
def start_empty_prometheus(executable, directory):
    """Yield a server without scrapes and rules, whose samples would make past ones too old."""
    with servers.run_prometheus(executable, directory, {}, "--web.enable-remote-write-receiver") as server:
        yield server


def _encode_varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _encode_varint(number >> 7)


def _encode_field(field_number, payload):
    return bytes([field_number << 3 | 2]) + _encode_varint(len(payload)) + payload


def encode_labels(labels):
    pairs = sorted((name.encode(), value.encode()) for name, value in labels.items() if value)
    return b"".join(
        _encode_field(1, _encode_field(1, name) + _encode_field(2, value)) for name, value in pairs
    )


def encode_sample(unix_time, value):
    return _encode_field(2, struct.pack("<BdB", 0x09, value, 0x10) + _encode_varint(unix_time * 1000))


def post_series(server, encoded_series):
    """Send a `WriteRequest`. Each item of `encoded_series` is a series' labels, followed by its samples."""
    message = b"".join(_encode_field(1, series) for series in encoded_series)
    # A Snappy block that consists of one literal.
    body = _encode_varint(len(message)) + struct.pack("<BI", 0xFC, len(message) - 1) + message
    headers = {"Content-Type": "application/x-protobuf", "Content-Encoding": "snappy"}
    request = urllib.request.Request(f"http://{server.address}/api/v1/write", body, headers)
    _no_proxy_opener.open(request, timeout=120).close()


def encode_batches(samples_by_series):
    """Return arguments for `post_series`, oldest first. A key of `samples_by_series` is label pairs."""
    batches = defaultdict(dict)
    for labels, samples in samples_by_series.items():
        encoded_labels = encode_labels(dict(labels))
        for unix_time, value in samples:
            series = batches[unix_time // BATCH_SECONDS].setdefault(labels, bytearray(encoded_labels))
            series += encode_sample(unix_time, value)
    return [list(batches[index].values()) for index in sorted(batches)]
