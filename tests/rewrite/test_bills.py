"""The simulated bill with automatic markers, as a multiple of the bill with fixed ones. `-s` prints each."""

from types import SimpleNamespace

import pytest

from tests.rewrite import workloads
from tests.rewrite.workloads import SYSTEM, TOOLS, build_chat, build_message, calculate_bill, interleave

NO_MARKER, SYSTEM_MARKER, SYSTEM_AND_LAST = (), (0,), (0, -1)
EXAMPLES = [SYSTEM, *(build_message(role, 400, index) for index in "ab" for role in ("user", "assistant"))]

# For each workload: its builder, the fixed markers, and the limits with 1 and with 8 workers.
CASES = {
    "agent loop": (workloads.build_agent_loop, SYSTEM_AND_LAST, 1.01, 1.01),
    "short agent loop with a long task": (
        lambda: workloads.build_agent_loop(turn_count=5, task_tokens=5000),
        SYSTEM_AND_LAST,
        1.01,
        1.01,
    ),
    "agent loop with 25 parallel tools": (
        lambda: workloads.build_agent_loop(turn_count=10, parallel_count=25),
        SYSTEM_AND_LAST,
        0.7,
        0.7,
    ),
    "one chat": (lambda: build_chat(0, 10), SYSTEM_AND_LAST, 1.05, 1.05),
    "30 interleaved chats": (lambda: interleave(map(build_chat, range(30))), SYSTEM_AND_LAST, 1.08, 1.08),
    "consecutive chats with a long first message": (
        lambda: [body for seed in range(30) for body in build_chat(seed, first_tokens=3000)],
        SYSTEM_AND_LAST,
        1.05,
        1.15,
    ),
    "consecutive chats with their own system prompts": (
        lambda: [
            body for seed in range(30) for body in build_chat(seed, 4, build_message("system", 2000, seed))
        ],
        SYSTEM_AND_LAST,
        1.05,
        1.15,
    ),
    "new documents": (lambda: workloads.build_documents(40), SYSTEM_MARKER, 1.01, 1.01),
    "new documents with tools": (
        lambda: workloads.build_documents(60, tools=TOOLS),
        SYSTEM_MARKER,
        1.02,
        1.08,
    ),
    "new documents after examples": (lambda: workloads.build_documents(60, EXAMPLES), (-2,), 1.02, 1.08),
    "nothing repeats": (lambda: workloads.build_unique_prompts(40), NO_MARKER, 1.01, 1.03),
    "unique transcripts": (lambda: workloads.build_unique_prompts(150, 3), NO_MARKER, 1.01, 1.04),
    "sliding window": (lambda: workloads.build_sliding_window(100), SYSTEM_MARKER, 1.03, 1.08),
    "retrieved context": (
        lambda: [body for seed in range(10) for body in workloads.build_retrieval_chat(seed, 8)],
        (0, -2),
        1.03,
        1.15,
    ),
    "six questions for each document": (
        lambda: workloads.build_document_questions(15, 6),
        NO_MARKER,
        0.5,
        1.03,
    ),
    "two questions for each document": (
        lambda: workloads.build_document_questions(30, 2),
        NO_MARKER,
        1.03,
        1.03,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_bill_is_close_to_that_of_the_best_fixed_markers(name):
    build_bodies, marked_indexes, *limits = CASES[name]
    bodies = list(build_bodies())
    fixed_bill = calculate_bill(bodies, marked_indexes)
    ratios = [calculate_bill(bodies, worker_count=count) / fixed_bill for count in (1, 8)]
    print(f"\n{name}, {len(bodies)} calls: {ratios[0]:.3f} with 1 worker, {ratios[1]:.3f} with 8")
    assert ratios[0] <= limits[0]
    assert ratios[1] <= limits[1]


def test_marking_stops_if_entries_expire_between_calls(monkeypatch):
    def set_time(now):
        monkeypatch.setattr("provider_drift._rewrite.autofix.time", SimpleNamespace(time=lambda: now))

    bodies = list(build_chat(0, 30))
    bill = calculate_bill(bodies, worker_count=1, interval_seconds=600, set_time=set_time)
    assert bill <= 1.03 * calculate_bill(bodies)
