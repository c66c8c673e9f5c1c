"""Traffic of several shapes, and its bill on the simulated gateway's engine with Claude's cache rules."""

import itertools
import random

import msgspec

from provider_drift._gateways.registry import identify_server
from provider_drift._records import AnalysisResult, CallRecord, RequestInfo, ResponseInfo, Usage
from provider_drift._rewrite.autofix import Autofixer
from provider_drift.simulator import Prices, Upstream, generate_text
from provider_drift.simulator.engine import Engine
from provider_drift.simulator.request import Request
from provider_drift.simulator.routing import Router
from tests.support.messages import add_cache_marker

MODEL = "anthropic/claude-sonnet-5"
UPSTREAM = Upstream("Alder", needs_marker=True, prices=Prices(output=0, cache_write=1.25))
TOOLS = [{"type": "function", "function": {"name": "search", "description": generate_text(300, "tool")}}]


def build_message(role, token_count, seed):
    return {"role": role, "content": generate_text(token_count, f"{role} {seed}")}


SYSTEM = build_message("system", 2000, "shared")


def interleave(conversations):
    return [body for bodies in itertools.zip_longest(*conversations) for body in bodies if body]


def build_chat(seed, turn_count=4, system=SYSTEM, first_tokens=200):
    messages = [system, build_message("user", first_tokens, seed)]
    for index in range(turn_count):
        yield {"messages": messages}
        turn_seed = f"{seed} {index}"
        messages = [
            *messages,
            build_message("assistant", 300, turn_seed),
            build_message("user", 200, turn_seed),
        ]


def build_agent_loop(seed=0, turn_count=20, parallel_count=1, task_tokens=200):
    messages = [SYSTEM, build_message("user", task_tokens, seed)]
    for index in range(turn_count):
        yield {"messages": messages, "tools": TOOLS}
        ids = [f"call-{seed}-{index}-{each}" for each in range(parallel_count)]
        calls = [
            {"id": each, "type": "function", "function": {"name": "search", "arguments": "{}"}}
            for each in ids
        ]
        results = [
            build_message("tool", 500 // parallel_count, each) | {"tool_call_id": each} for each in ids
        ]
        messages = [*messages, {"role": "assistant", "tool_calls": calls}, *results]


def build_documents(call_count, prefix=(SYSTEM,), **fields):
    return [
        {"messages": [*prefix, build_message("user", 2000, index)], **fields} for index in range(call_count)
    ]


def build_unique_prompts(call_count, turn_count=1):
    return [
        list(build_chat(index, turn_count, build_message("system", 1200, index), 1200))[-1]
        for index in range(call_count)
    ]


def build_sliding_window(call_count):
    return [{"messages": [SYSTEM, *body["messages"][1:][-9:]]} for body in build_chat(0, call_count)]


def build_retrieval_chat(seed, turn_count):
    """Yield turns whose last message has retrieved context, which later turns omit."""
    for index, body in enumerate(build_chat(seed, turn_count)):
        *history, question = body["messages"]
        context = generate_text(2000, f"context {seed} {index}")
        yield {"messages": [*history, question | {"content": f"{context} {question['content']}"}]}


def build_document_questions(document_count, question_count):
    for document_index, question_index in itertools.product(range(document_count), range(question_count)):
        texts = generate_text(3000, f"d{document_index}"), generate_text(20, f"q{question_index}")
        yield {"messages": [{"role": "user", "content": [{"type": "text", "text": text} for text in texts]}]}


def mark_messages(body, indexes):
    messages = list(body["messages"])
    for index in indexes:
        messages[index] = add_cache_marker(messages[index])
    return body | {"messages": messages}


def calculate_bill(bodies, marked_indexes=(), worker_count=0, interval_seconds=1, set_time=lambda now: None):
    """Return the cost of `bodies` with fixed markers, or with autofix in each of `worker_count` workers."""
    now, generator = 0, random.Random(1)
    router = Router([UPSTREAM], 0, ())
    engine = Engine(router, seed=0, answer="", clock=lambda: now, sleep=lambda _: None, log_size=10_000)
    workers = [Autofixer(frozenset(["markers"]), 0, {}) for _ in range(worker_count)]
    server = identify_server("https", "openrouter.ai", None, "/api/v1")
    request = RequestInfo(api="chat", operation="chat", server=server, model=MODEL)
    for body in bodies:
        now += interval_seconds
        set_time(now)
        sent, plan = mark_messages(body, marked_indexes) | {"model": MODEL}, None
        if workers:
            plan = generator.choice(workers).plan_request(request, sent, {}, b"key", (), None)
            sent |= plan.additions["markers"].body if plan.additions else {}
        truth = engine.start_call("chat", msgspec.convert(sent, Request), None).wait_for_result()
        if plan:
            plan.on_record(build_record(request, plan, truth))
    return sum(truth.cost for truth in engine.log.values())


def build_record(request, plan, truth):
    usage = Usage(
        input_tokens=truth.input_tokens,
        cache_read_tokens=truth.read_tokens,
        cache_write_tokens=truth.written_tokens,
    )
    return CallRecord(
        request=request,
        response=ResponseInfo(usage=usage, model=MODEL),
        analysis=AnalysisResult(),
        error_type=None,
        error_status_code=None,
        is_served=True,
        retry_count=0,
        duration_seconds=0,
        first_chunk_seconds=None,
        first_token_seconds=None,
        end_time=0,
        autofix=msgspec.structs.replace(plan.info, applied=tuple(plan.additions)),
    )
