"""Every store gives a worker the causes and prices of the calls that other workers made."""

import random
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from provider_drift._history.checkpoints import (
    CheckpointReader,
    build_entry_field,
    encode_entry,
    select_checkpoints,
)
from provider_drift._history.local import LocalStore
from provider_drift._history.store import CacheEntry, CacheKey
from provider_drift._prompts.fingerprint import count_common_blocks
from provider_drift.simulator import generate_text
from tests.history.fleet import INPUT_USD, READ_USD
from tests.support.analysis import REQUEST, fingerprint_texts, seeded_settings
from tests.support.messages import (
    DOCUMENT,
    SYSTEM_PROMPT,
    build_system_message,
    build_turns,
    build_user_message,
)

SYSTEM = build_system_message()


@pytest.fixture
def now():
    """Return a time so far ahead that no lookup counts as delayed."""
    return time.time() + 10_000


@pytest.mark.parametrize(
    ("delay_seconds", "upstream", "body", "cause"),
    [
        (1, "B", {}, "upstream_changed"),
        (1, "A", {}, "unexplained"),
        (400, "A", {}, "expired"),
        (1, "A", {"reasoning_effort": "high"}, "settings_changed"),
        (-5, "B", {}, "upstream_changed"),  # the second host's clock is behind
        (-5, "A", {}, "unexplained"),
    ],
)
def test_next_turn_on_a_new_worker_gets_the_cause(
    store, create_worker, now, delay_seconds, upstream, body, cause
):
    first = create_worker(store)
    in_flight = first.start_call([SYSTEM, *build_turns(5)], now)
    first.finish_call(in_flight, now)
    create_worker(store).send_call([SYSTEM, *build_turns(1, "another conversation")], now)
    miss = (
        create_worker(store).send_call([SYSTEM, *build_turns(7)], now + delay_seconds, upstream, **body).miss
    )
    assert (miss.cause, miss.missed_tokens) == (cause, in_flight.fingerprint.size_bytes // 5)


def test_causes_match_those_of_one_process(store, create_worker, now):
    """Replay interleaved conversations on one worker, and on workers whose clocks differ by seconds."""
    rng, single = random.Random(1), create_worker("memory")
    workers = [(create_worker(store), skew_seconds) for skew_seconds in (0, 3, -4, 2)]
    turn_counts, causes = dict.fromkeys(range(6), 1), set()
    for index in range(60):
        conversation, upstream = rng.randrange(6), rng.choice("ABC")
        messages = [SYSTEM, *build_turns(turn_counts[conversation], conversation)]
        turn_counts[conversation] += 2
        worker, skew_seconds = rng.choice(workers)
        call_time = now + index + 400 * (index // 25)
        expected = single.send_call(messages, call_time, upstream).miss
        actual = worker.send_call(messages, call_time + skew_seconds, upstream).miss
        assert (actual.cause, actual.missed_tokens) == (
            expected.cause,
            pytest.approx(expected.missed_tokens, abs=9),
        )
        causes.add(expected.cause)
    assert causes == {"cold", "upstream_changed", "unexplained", "expired"}


@pytest.mark.parametrize(
    "build_messages",
    [
        lambda index: [
            build_system_message(f"It is {9**index}. {SYSTEM_PROMPT}"),
            *build_turns(2 * index + 1),
        ],
        lambda index: [SYSTEM, *build_turns(30)[2 * index :][:15]],
        lambda index: [build_user_message(f"Request {9**index}. {DOCUMENT} Question {index}")],
    ],
    ids=["clock", "sliding window", "counter"],
)
def test_prefix_change_is_found_when_each_turn_has_a_new_worker(store, create_worker, now, build_messages):
    causes = [create_worker(store).get_cause(build_messages(0), now)]
    for index in range(1, 4):
        messages = build_messages(index)
        cached_tokens = 3000 if messages[0] is SYSTEM else 0
        causes.append(create_worker(store).get_cause(messages, now + index, cached_tokens=cached_tokens))
    assert causes == ["cold", *["prefix_changed"] * 3]


@pytest.mark.parametrize(
    ("options", "changed_at"),
    [({"credential": b"other"}, "api_key"), ({"request": replace(REQUEST, model="n")}, "model")],
)
def test_change_of_identity_is_found_across_workers(store, create_worker, now, options, changed_at):
    create_worker(store).send_call([SYSTEM, *build_turns(3)], now)
    miss = create_worker(store).send_call([SYSTEM, *build_turns(5)], now + 1, **options).miss
    assert (miss.cause, miss.changed_at) == ("settings_changed", changed_at)


def test_request_in_flight_on_another_worker_is_seen_until_it_fails(store, create_worker, now):
    first, messages = create_worker(store), [SYSTEM, build_user_message("Question")]
    in_flight = first.start_call(messages, now)
    second = create_worker(store)
    concurrent = second.start_call([SYSTEM, build_user_message("Another question")], now - 3)  # clock skew
    assert len(concurrent.lookup.concurrent_requests) == 1
    first.finish_call(in_flight, now + 1, is_served=False)
    third = create_worker(store)
    assert third.start_call(messages, now + 2).lookup.concurrent_requests == ()
    assert second.finish_call(concurrent, now).miss.cause == "concurrent"


def test_open_stream_on_another_worker_has_warmed_its_upstream(store, create_worker, now):
    first = create_worker(store)
    first.analyzer.record_first_token(first.start_call([SYSTEM], now), ("A", None), now + 1)
    assert first.analyzer.flush_history(10)
    assert create_worker(store).get_cause([SYSTEM], now + 2, "B") == "upstream_changed"


def test_request_of_a_killed_worker_is_ignored_after_a_minute(store, create_worker, now):
    create_worker(store).start_call([SYSTEM], now)
    assert create_worker(store).get_cause([SYSTEM], now + 61) == "cold"


@pytest.mark.parametrize(("upstream", "cause"), [("A", "unexplained"), ("B", "upstream_changed")])
def test_new_worker_prices_its_first_miss(store, create_worker, now, upstream, cause):
    for index, cached_tokens in enumerate((0, 2000, 2500, 0)):
        create_worker(store).send_call([SYSTEM, *build_turns(2 * index + 1)], now + index, "A", cached_tokens)
    result = create_worker(store).send_call([SYSTEM, *build_turns(9)], now + 5, upstream)
    assert result.miss.cause == cause
    assert result.waste_usd == pytest.approx(result.miss.missed_tokens * (INPUT_USD - READ_USD))


def test_processes_share_the_store_across_restarts_and_forks(store, start_worker_process):
    variable = None if store == "local" else store
    first = start_worker_process(variable, PYTHONWARNINGS="ignore::DeprecationWarning")
    assert first.get_cause("one", "A") == "cold"
    assert first.get_cause("one", "B", "fork") == "upstream_changed"
    assert first.get_cause("two", "A", "fork") == "cold"
    assert first.get_cause("two", "B") == "upstream_changed"
    assert first.stop() == []
    second = start_worker_process(variable)
    assert second.get_cause("one", "B") == "unexplained"
    assert second.stop() == []


@seeded_settings
@given(st.lists(st.tuples(st.text("ab", min_size=1, max_size=12), st.sampled_from("XY")), max_size=12))
def test_stored_match_is_never_longer_than_the_true_one_and_finds_an_equal_prompt(calls):
    texts, maps, earlier = {letter: generate_text(250, letter) for letter in "ab"}, {}, []
    for index, (letters, upstream) in enumerate(calls, 1):
        fingerprint = fingerprint_texts([texts[letter] for letter in letters])
        checkpoints, size_bytes = select_checkpoints(fingerprint), fingerprint.size_bytes
        matches = CheckpointReader(fingerprint, index, index, b"worker").merge_matches([], checkpoints, maps)
        for other in "XY":
            counts = [
                count_common_blocks(fingerprint.block_hashes, hashes) for hashes, to in earlier if to == other
            ]
            sizes = [
                match.matched_bytes
                for match in matches
                if CacheKey(upstream=other, model=None) in match.entries
            ]
            assert max(sizes, default=0) <= fingerprint.block_ends[max(counts, default=0)]
            assert (fingerprint.block_hashes, other) not in earlier or max(sizes) == size_bytes
        key = CacheKey(upstream=upstream, model=None)
        entry = CacheEntry(cacheable_bytes=size_bytes, time=index, ttl_seconds=300, size_bytes=size_bytes)
        for checkpoint in checkpoints:
            maps.setdefault(checkpoint.key, {})[build_entry_field(key)] = encode_entry(
                checkpoint, key, entry, (0, 0)
            )
        earlier.append((fingerprint.block_hashes, upstream))


def test_observation_of_a_former_worker_is_not_passed_on(create_worker, now):
    """A server that stops reporting cached tokens must not read as missing for ever."""
    create_worker("local").send_call([SYSTEM], now)
    outcomes = [
        create_worker("local").send_call([SYSTEM], now + index, cached_tokens=None).outcome
        for index in (1, 2)
    ]
    assert outcomes == ["miss", "unreported"]


def send_questions(worker, now, count, upstream="A"):
    """Send one system prompt with short questions, so that the last calls skip the shared lookup."""
    for index in range(count):
        in_flight = worker.start_call([SYSTEM, build_user_message(f"Question {now} {index}")], now)
        worker.finish_call(in_flight, now, upstream, in_flight.fingerprint.size_bytes // 5)
    return in_flight


def test_repeated_prefix_uses_the_store_once_a_second(create_worker, now, monkeypatch):
    worker, jobs = create_worker("local"), []
    send_questions(worker, now, 8)
    submit_job = LocalStore.submit_job
    monkeypatch.setattr(LocalStore, "submit_job", lambda *arguments: jobs.append(submit_job(*arguments)))
    send_questions(worker, now + 0.5, 20)
    assert len(jobs) == 0
    send_questions(worker, now + 1.5, 20)
    assert len(jobs) == 3  # a lookup, its write, and the first repeat's write


@pytest.mark.parametrize(("other_time", "cause"), [(0.1, "unexplained"), (0.3, "upstream_changed")])
def test_repeated_prefix_on_another_upstream_sees_only_earlier_calls(create_worker, now, other_time, cause):
    worker = create_worker("local")
    send_questions(worker, now, 3)
    in_flight = worker.start_call([SYSTEM, build_user_message("Question")], now + 0.2)
    assert in_flight.repeated_prefix_hash
    send_questions(create_worker("local"), now + other_time, 1, "B")
    assert worker.finish_call(in_flight, now + 0.4, "B").miss.cause == cause


def test_repeated_prefix_publishes_each_upstream(create_worker, now):
    worker = create_worker("local")
    send_questions(worker, now, 8)
    assert send_questions(worker, now + 0.1, 1, "B").repeated_prefix_hash
    assert (
        create_worker("local").get_cause([SYSTEM, build_user_message("Other")], now + 1, "B") == "unexplained"
    )


def test_burst_on_an_idle_worker_sees_the_prefix_that_another_has_kept_warm(create_worker, now):
    idle, busy = create_worker("local"), create_worker("local")
    send_questions(idle, now, 3)
    send_questions(busy, now + 999, 1)
    burst = [idle.start_call([SYSTEM, build_user_message(text)], now + 1000) for text in ("One", "Two")]
    send_questions(busy, now + 1001, 1)
    idle.finish_call(burst[0], now + 1002, is_served=False)
    assert idle.finish_call(burst[1], now + 1002, "B").miss.cause == "upstream_changed"
