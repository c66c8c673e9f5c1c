import os
import random
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from provider_drift._analysis.analyzer import CacheAnalyzer
from provider_drift._formats.openai.prompt import MAX_MESSAGE_COUNT, parse_prompt
from provider_drift._prompts import fingerprint
from provider_drift._prompts.fingerprint import compute_fingerprint, count_common_blocks
from tests.support.analysis import analyze_texts, fingerprint_texts, seeded_settings
from tests.support.scripts import PROJECT_ROOT

PRINT_FINGERPRINT = """
import provider_drift
from provider_drift import _state
from tests.support.clients import build_stream_response, create_client

provider_drift.instrument(export=False)
image = {"type": "image_url", "image_url": {"url": "data:,", "detail": "low"}}
stream = create_client(build_stream_response([])).chat.completions.create(
    model="m",
    messages=[{"role": "system", "content": "é rule " * 9000}, {"role": "user", "content": [image]}],
    tools=[{"type": "function", "function": {"name": "search"}}],
    tool_choice="auto",
    reasoning_effort="low",
    stream=True,
)
[invocation] = _state.active.open_invocations
print(invocation._in_flight.fingerprint)
"""


def fingerprint_message(content, role="user", **fields):
    body = {"messages": [{"role": role, "content": content, **fields}]}
    return compute_fingerprint(parse_prompt("chat", body), 1)


def test_fingerprint_is_independent_of_the_process_hash_seed():
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", PRINT_FINGERPRINT],
            cwd=PROJECT_ROOT,
            env=os.environ | {"PYTHONHASHSEED": seed},
        )
        for seed in "12"
    )
    assert first == second
    assert b"block_hashes=b" in first


@seeded_settings
@given(st.integers(600, 200_000), st.text("aé", max_size=3), st.integers(0, 80_000))
def test_constant_prefix_is_matched_to_within_one_block(prefix_length, letters, suffix_length):
    prefix = "x" * prefix_length
    first = fingerprint_texts([f"{prefix}1"])
    second = fingerprint_texts([f"{prefix}2{letters}{'y' * suffix_length}"])
    matched_bytes = first.block_ends[count_common_blocks(first.block_hashes, second.block_hashes)]
    common_bytes = first.size_bytes - 1
    assert common_bytes - max(512, common_bytes / 16) <= matched_bytes <= common_bytes


def test_block_hash_depends_on_the_whole_prefix_and_the_namespace():
    fingerprints = [fingerprint_texts("ax"), fingerprint_texts("bx"), fingerprint_texts("ax", namespace=2)]
    assert len({each.block_hashes[-8:] for each in fingerprints}) == 3
    assert fingerprints[0].segment_hashes[-8:] == fingerprints[1].segment_hashes[-8:]


@pytest.mark.parametrize("letter", ["x", "é"])
def test_text_is_hashed_by_value_and_gains_no_utf8_copy(letter):
    text = letter * 20_000
    size_bytes, expected = sys.getsizeof(text), fingerprint_message(text)
    assert fingerprint_message([{"type": "text", "text": text}]) == expected
    assert sys.getsizeof(text) == size_bytes
    others = [
        fingerprint_message(f"{text[:-1]}y"),
        fingerprint_message(text, name="a"),
        fingerprint_message(text, name="b"),
        fingerprint_message(text, role="developer"),
    ]
    assert len({each.block_hashes for each in (expected, *others)}) == 5


@pytest.mark.parametrize("clocks", [("9:59", "10:00"), ("9:58", "9:59")])
def test_change_before_a_3_mb_text_is_found(clocks):
    analyzer, document = CacheAnalyzer({}, {}, 10**7), random.Random(1).randbytes(1_500_000).hex(" ", 4)
    misses = [
        analyze_texts(analyzer, [clock, document], now, role="system", input_tokens=900_000)
        for now, clock in enumerate([*clocks, clocks[1]], 1)
    ]
    assert [miss.cause for miss in misses] == ["cold", "prefix_changed", "unexplained"]
    assert misses[1].changed_at == "messages[0]"
    assert misses[1].missed_tokens == pytest.approx(900_000, rel=0.07)


def test_prompt_over_a_limit_has_no_fingerprint(monkeypatch):
    monkeypatch.setattr(fingerprint, "MAX_PROMPT_BYTES", 1000)
    assert fingerprint_texts(["x" * 2000]) is None
    assert fingerprint_texts("x" * 200) is None
    assert parse_prompt("chat", {"messages": [{}] * (MAX_MESSAGE_COUNT + 1)}) is None
