"""Seeded property tests of the prefix tree, against a list of all prompts."""

import gc
import random
import tracemalloc

from hypothesis import given
from hypothesis import strategies as st

from provider_drift._analysis.analyzer import CacheAnalyzer
from provider_drift._history.memory import PrefixTree
from provider_drift._history.store import CacheEntry, CacheKey
from tests.support.analysis import analyze_texts, fingerprint_texts, seeded_settings

CALLS = st.lists(st.tuples(st.text("abc", min_size=1, max_size=6), st.sampled_from("XYZ")), max_size=30)


def replay_calls(calls, max_bytes):
    """Yield the actual and the expected matched bytes of each call, by upstream."""
    tree, earlier_calls = PrefixTree(max_bytes), []
    for time, (letters, upstream) in enumerate(calls):
        fingerprint, actual, expected = fingerprint_texts(letters), {}, {}
        for match in tree.match_prefix(fingerprint)[0]:
            for key, entry in match.entries.items():
                matched_bytes = min(entry.cacheable_bytes, match.matched_bytes)
                actual[key.upstream] = max(actual.get(key.upstream, 0), matched_bytes)
        for earlier, other in earlier_calls:
            count = max(count for count in range(len(letters) + 1) if earlier.startswith(letters[:count]))
            expected[other] = max(expected.get(other, 0), fingerprint.segment_ends[count])
        yield actual, expected
        size_bytes = fingerprint.size_bytes
        entry = CacheEntry(cacheable_bytes=size_bytes, time=time, ttl_seconds=300, size_bytes=size_bytes)
        tree.insert(fingerprint, CacheKey(upstream=upstream, model=None), entry)
        earlier_calls.append((letters, upstream))
        assert 0 <= tree.size_bytes <= max_bytes


@seeded_settings
@given(CALLS)
def test_longest_prefix_is_matched_for_each_upstream(calls):
    for actual, expected in replay_calls(calls, 10**9):
        assert actual == expected


@seeded_settings
@given(CALLS, st.integers(0, 12_000))
def test_eviction_never_increases_matched_bytes(calls, max_bytes):
    for actual, expected in replay_calls(calls, max_bytes):
        assert all(matched_bytes <= expected[upstream] for upstream, matched_bytes in actual.items())


def test_history_stays_within_its_limit_and_holds_no_text():
    limit_bytes, rng = 1_000_000, random.Random(1)
    analyzer = CacheAnalyzer({}, {}, limit_bytes)
    tracemalloc.start()
    for index in range(4000):
        texts = ["shared " * 500, *(f"private {rng.randbytes(rng.choice([9, 900])).hex()}" for _ in range(3))]
        analyze_texts(analyzer, texts[index % 2 :], now=index + 1, upstream=rng.choice("ABC"))
    gc.collect()
    retained_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert limit_bytes / 3 < retained_bytes < limit_bytes

    visited_ids, stack = set(), [analyzer]
    while stack:
        item = stack.pop()
        assert not isinstance(item, str | bytes) or "private" not in str(item)
        if id(item) not in visited_ids and not isinstance(item, type):
            visited_ids.add(id(item))
            fields = [getattr(item, name) for name in getattr(item, "__struct_fields__", ())]
            stack += fields or gc.get_referents(item)
