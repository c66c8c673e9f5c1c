"""Benchmark workloads. The instrumented and baseline runs each create a runner, so their inputs match."""

import asyncio
import base64
import itertools
import json
import random
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

from . import mock_client, other_clients
from .mock_client import MODEL, Json, build_completion, build_usage, create_client

type CallRunner = Callable[[int], object]
"""Makes the given number of calls."""


class Workload(NamedTuple):
    create_runner: Callable[[], CallRunner]
    target_ratio: float = 1.0
    """Maximum ratio of provider-drift's added CPU time to that of the fastest peer."""
    batch_size: int = 1
    """Number of calls between two toggles of the instrumentor; a power of 2."""
    warmup_call_count: int = 0
    """Instrumented calls before timing starts."""
    is_sampled: bool = True
    companion: str | None = None
    """A peer that stays active in the same process as provider-drift."""
    client: str = "openai"


_unique_ids = itertools.count()
_WORDS = [
    "the",
    "order",
    "of",
    "a",
    "customer",
    "was",
    "refunded.",
    "Check",
    "line",
    "42,",
    "then",
    "reply.\n",
]


def generate_text(length: int, seed: int = 0) -> str:
    return " ".join(random.Random(seed).choices(_WORDS, k=length // 4))[:length]


def build_user_message(content: object) -> Json:
    return {"role": "user", "content": content}


def build_system_message(content: str) -> Json:
    return {"role": "system", "content": content}


HELLO, SYSTEM_8K = build_user_message("Hello"), build_system_message(generate_text(40_000))
STREAM = {"stream": True, "stream_options": {"include_usage": True}}
_TOOL_PARAMETERS = {
    f"p{index}": {"type": "string", "description": "What this field is for."} for index in range(5)
}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": f"tool_{index}",
            "description": generate_text(140),
            "parameters": {"properties": _TOOL_PARAMETERS},
        },
    }
    for index in range(20)
]


def build_conversation(body: str) -> list[Json]:
    """Return 100 messages, which total 400 KB for a `body` of 5,700 characters."""
    messages = [build_system_message(body)]
    for index in range(33):
        call = {
            "id": f"call_{index}",
            "type": "function",
            "function": {"name": "tool_1", "arguments": '{"p0": "x"}'},
        }
        tool_call_message = {"role": "assistant", "content": None, "tool_calls": [call]}
        messages += [
            build_user_message(f"{index} {body}"),
            tool_call_message,
            {"role": "tool", "tool_call_id": f"call_{index}", "content": f"{index} {body}"},
        ]
    return messages


def create_chat_runner(
    prompts: Iterable[list[Json]], bodies: Iterable[Any], host: str = "gateway.invalid", **arguments: Any
) -> CallRunner:
    resource, prompts = create_client(iter(bodies).__next__, host=host).chat.completions, iter(prompts)

    def make_calls(call_count: int) -> None:
        for _ in range(call_count):
            result = resource.create(**{"model": MODEL, "messages": next(prompts)} | arguments)
            for _ in result if "stream" in arguments else ():
                pass

    return make_calls


def repeat_request(messages: list[Json], body: Any = None, **arguments: Any) -> Callable[[], CallRunner]:
    return lambda: create_chat_runner(
        itertools.repeat(messages), itertools.repeat(body or build_completion()), **arguments
    )


def call_each_route(model_count: int, upstream_count: int) -> None:
    """Make one call for each model and upstream, so that each has a metric series."""
    bodies = [build_completion(provider=f"Upstream {index}") for index in range(upstream_count)]
    for index in range(model_count):
        create_chat_runner(itertools.repeat([HELLO]), bodies, model=f"model-{index}")(upstream_count)


def iter_unique_prompts(*prefix_messages: Json) -> Iterator[list[Json]]:
    return (
        [*prefix_messages, build_user_message(f"What about order {next(_unique_ids)}?")]
        for _ in itertools.count()
    )


def create_responses_runner() -> CallRunner:
    chunks = mock_client.build_responses_stream(200)
    resource = create_client(lambda: chunks).responses
    return lambda call_count: [
        sum(1 for _ in resource.create(model=MODEL, input="Hello", stream=True)) for _ in range(call_count)
    ]


def create_async_runner(body: Any, **arguments: Any) -> CallRunner:
    resource, loop = create_client(lambda: body, is_async=True).chat.completions, asyncio.new_event_loop()

    async def make_calls(call_count: int) -> None:
        for _ in range(call_count):
            result = await resource.create(model=MODEL, messages=[HELLO], **arguments)
            if arguments:
                async for _ in result:
                    pass

    return lambda call_count: loop.run_until_complete(make_calls(call_count))


def create_deserialized_agent_runner() -> CallRunner:
    serialized_messages = json.dumps(build_conversation(generate_text(5700)))
    return create_chat_runner(
        (json.loads(serialized_messages) for _ in itertools.count()),
        itertools.repeat(build_completion()),
        tools=TOOLS,
    )


def convert_to_content_parts(messages: list[Json]) -> list[Json]:
    """Convert each text to a list of parts, with Claude's cache marker on the first and last message."""
    converted = [
        message | {"content": [{"type": "text", "text": message["content"]}]}
        if message["content"]
        else message
        for message in messages
    ]
    for message in (converted[0], converted[-1]):
        message["content"][0]["cache_control"] = {"type": "ephemeral"}
    return converted


def create_growing_conversation_runner() -> CallRunner:
    def iter_prompts() -> Iterator[list[Json]]:
        while True:
            messages = build_conversation(f"{next(_unique_ids)} {generate_text(2000)}")
            yield from ([SYSTEM_8K, *messages[1 : 4 + 3 * turn]] for turn in range(32))

    token_counts = [10_000 + 1000 * turn for turn in range(33)]
    bodies = [
        build_completion(usage=build_usage(input_tokens, cached_tokens))
        for cached_tokens, input_tokens in itertools.pairwise(token_counts)
    ]
    return create_chat_runner(iter_prompts(), itertools.cycle(bodies))


def create_retrieval_runner(prefix: Json = SYSTEM_8K) -> CallRunner:
    document = generate_text(8000, 1)
    prompts = (
        [prefix, build_user_message(f"{next(_unique_ids)} ".join(document.split("42,")))]
        for _ in itertools.count()
    )
    return create_chat_runner(prompts, itertools.repeat(build_completion(usage=build_usage(10_000))))


def create_drift_runner() -> CallRunner:
    hits = [build_completion(provider=f"Upstream {index}") for index in range(9)]
    misses = [
        build_completion(provider=f"Upstream {index}", usage=build_usage(cached_tokens=0))
        for index in range(9)
    ]
    return create_chat_runner(iter_unique_prompts(SYSTEM_8K), itertools.chain(hits, itertools.cycle(misses)))


def create_timestamp_runner() -> CallRunner:
    prompts = (
        [build_system_message(f"It is {next(_unique_ids)}. {SYSTEM_8K['content']}"), HELLO]
        for _ in itertools.count()
    )
    return create_chat_runner(prompts, itertools.repeat(build_completion(usage=build_usage(cached_tokens=0))))


def create_estimated_cost_runner() -> CallRunner:
    body = build_completion(model="gpt-4o", provider=None, usage=build_usage(has_cost=False))
    return create_chat_runner(
        iter_unique_prompts(SYSTEM_8K), itertools.repeat(body), host="api.openai.com", model="gpt-4o"
    )


def create_litellm_runner() -> CallRunner:
    body = build_completion(provider=None, usage=build_usage(has_cost=False))
    return create_chat_runner(
        iter_unique_prompts(SYSTEM_8K),
        ((body, mock_client.build_litellm_headers(index)) for index in itertools.count(1)),
    )


def create_embeddings_runner() -> CallRunner:
    vector = base64.b64encode(random.Random(0).randbytes(4 * 256)).decode()
    data = [{"object": "embedding", "index": index, "embedding": vector} for index in range(2048)]
    body = json.dumps(
        {"object": "list", "data": data, "model": "e", "usage": {"prompt_tokens": 9, "total_tokens": 9}}
    ).encode()
    resource, texts = create_client(lambda: body).embeddings, [f"Text {index}" for index in range(2048)]
    return lambda call_count: [
        resource.create(model="e", input=texts, encoding_format="base64") and None for _ in range(call_count)
    ]


def create_image_runner() -> CallRunner:
    url = "data:image/png;base64," + base64.b64encode(random.Random(0).randbytes(3_750_000)).decode()
    return repeat_request(
        [
            build_user_message(
                [{"type": "text", "text": "What is it?"}, {"type": "image_url", "image_url": {"url": url}}]
            )
        ]
    )()


def create_threaded_runner() -> CallRunner:
    make_calls, pool = repeat_request([SYSTEM_8K, HELLO])(), ThreadPoolExecutor(64)
    return lambda call_count: list(pool.map(make_calls, [call_count // 64] * 64))


WORKLOADS = {
    "small": Workload(repeat_request([HELLO]), target_ratio=0.9, batch_size=8),
    "8K prompt": Workload(repeat_request([SYSTEM_8K, HELLO]), batch_size=8),
    "agent, 400 KB": Workload(
        repeat_request(build_conversation(generate_text(5700)), tools=TOOLS), target_ratio=1.5
    ),
    "200 chunks": Workload(repeat_request([HELLO], mock_client.build_chat_stream(200), **STREAM)),
    "2,000 chunks": Workload(
        repeat_request([HELLO], mock_client.build_chat_stream(2000), **STREAM), target_ratio=0.35
    ),
    "Responses, 200 events": Workload(create_responses_runner),
    "async": Workload(lambda: create_async_runner(build_completion()), batch_size=8),
    "async, 200 chunks": Workload(lambda: create_async_runner(mock_client.build_chat_stream(200), **STREAM)),
    "agent, new strings": Workload(create_deserialized_agent_runner),
    "agent, not ASCII": Workload(
        repeat_request(build_conversation(f"{generate_text(5700)} — 完"), tools=TOOLS)
    ),
    "agent, parts and markers": Workload(
        repeat_request(convert_to_content_parts(build_conversation(generate_text(5700))), tools=TOOLS)
    ),
    "8K prompt, not ASCII": Workload(
        repeat_request([build_system_message(f"{generate_text(40_000)} —"), HELLO]), batch_size=8
    ),
    "growing conversation": Workload(create_growing_conversation_runner, batch_size=16),
    "8K prompt, new question": Workload(
        lambda: create_chat_runner(iter_unique_prompts(SYSTEM_8K), itertools.repeat(build_completion())),
        batch_size=8,
    ),
    "retrieval, 8 KB new": Workload(create_retrieval_runner, batch_size=8),
    "all misses, 9 upstreams": Workload(create_drift_runner, target_ratio=1.25, batch_size=8),
    "clock in an 8K prompt": Workload(create_timestamp_runner, batch_size=8),
    "estimated cost": Workload(create_estimated_cost_runner, batch_size=8),
    "LiteLLM's 24 headers": Workload(create_litellm_runner, batch_size=8),
    "usage on every chunk": Workload(
        repeat_request([HELLO], mock_client.build_chat_stream(200, usage=build_usage()), **STREAM)
    ),
    "8 choices in a stream": Workload(
        repeat_request([HELLO], mock_client.build_chat_stream(200, choice_count=8), n=8, **STREAM)
    ),
    "2,048 embeddings": Workload(create_embeddings_runner),
    "5 MB image": Workload(create_image_runner),
    "64 threads": Workload(create_threaded_runner, batch_size=128),
    "full history": Workload(
        lambda: create_chat_runner(iter_unique_prompts(SYSTEM_8K), itertools.repeat(build_completion())),
        batch_size=8,
        warmup_call_count=20_000,
    ),
    "unsampled": Workload(repeat_request([SYSTEM_8K, HELLO]), batch_size=8, is_sampled=False),
    "beside the official one": Workload(
        repeat_request([SYSTEM_8K, HELLO]), batch_size=8, companion="official"
    ),
}
WORKLOADS |= {
    f"{client}, {name}": Workload(
        partial(create_runner, SYSTEM_8K["content"], event_count),
        batch_size=1 if event_count else 8,
        client=client,
    )
    for client, create_runner in other_clients.RUNNER_FACTORIES.items()
    for name, event_count in (("8K prompt", 0), ("200 chunks", 200))
}
