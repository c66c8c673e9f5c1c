"""Prefix changes are located, and normal traffic is not reported as one."""

import random

import pytest

from provider_drift.simulator import Upstream, generate_text
from tests.support.messages import (
    DOCUMENT,
    SYSTEM_PROMPT,
    build_system_message,
    build_turns,
    build_user_message,
)

TIMESTAMPS = ("9:59", "10:00", "10:00:01 on Monday")
TOOLS = [
    {"type": "function", "function": {"name": f"t{index}", "description": generate_text(400, index)}}
    for index in range(6)
]


@pytest.mark.parametrize(
    ("build_request", "field_path"),
    [
        (
            lambda timestamp: {
                "messages": [
                    build_system_message(f"It is {timestamp}. {SYSTEM_PROMPT}"),
                    build_user_message(timestamp),
                ]
            },
            "messages[0]",
        ),
        (
            lambda timestamp: {
                "messages": [
                    build_system_message(f"{SYSTEM_PROMPT} It is {timestamp}. {DOCUMENT}"),
                    build_user_message(timestamp),
                ]
            },
            "messages[0]",
        ),
        (
            lambda timestamp: {
                "messages": [
                    build_system_message(f"It is {timestamp}."),
                    build_user_message(f"{DOCUMENT} {timestamp}"),
                ]
            },
            "messages[0]",
        ),
        (
            lambda timestamp: {
                "messages": [build_system_message(f"{SYSTEM_PROMPT} It is {timestamp}."), *build_turns(7)]
            },
            "messages[0]",
        ),
        (
            lambda timestamp: {
                "messages": [build_user_message(f"It is {timestamp}. {DOCUMENT} And {timestamp * 3}?")]
            },
            "messages[0]",
        ),
        (
            lambda timestamp: {
                "messages": [
                    build_system_message(),
                    *build_turns(2),
                    build_user_message(timestamp),
                    *build_turns(8, "later"),
                ]
            },
            "messages[3]",
        ),
        (
            lambda timestamp: {
                "messages": [build_system_message(), *build_turns(20)[2 * TIMESTAMPS.index(timestamp) :][:15]]
            },
            "messages[1]",
        ),
        (
            lambda timestamp: {
                "messages": [build_user_message(timestamp)],
                "tools": random.Random(timestamp).sample(TOOLS, 6),
            },
            "tools",
        ),
        (
            lambda timestamp: {
                "messages": [build_system_message(), build_user_message(timestamp)],
                "tools": TOOLS[TIMESTAMPS.index(timestamp) :],
            },
            "tools",
        ),
        (
            lambda timestamp: {"instructions": f"It is {timestamp}. {SYSTEM_PROMPT}", "input": timestamp},
            "instructions",
        ),
        (
            lambda timestamp: {
                "input": [
                    build_system_message(f"It is {timestamp}. {SYSTEM_PROMPT}"),
                    build_user_message(timestamp),
                ]
            },
            "input[0]",
        ),
        (lambda timestamp: {"prompt": f"It is {timestamp}. {SYSTEM_PROMPT} And {timestamp}?"}, "prompt"),
    ],
)
def test_prefix_changed_reports_the_field_path(start_app, build_request, field_path):
    app = start_app()
    for index, timestamp in enumerate(TIMESTAMPS):
        body = build_request(timestamp)
        resource = (
            app.client.responses
            if "input" in body
            else app.client.completions
            if "prompt" in body
            else app.client.chat.completions
        )
        resource.create(model="m", **body)
        assert (app.get_miss_attribute("cause"), app.get_miss_attribute("changed_at")) == (
            ("prefix_changed", field_path) if index else ("cold", None)
        )
    is_dropped = app.get_miss_attribute("change_kind") == "messages_dropped"
    assert ("dropped from the front" if is_dropped else field_path) in app.get_miss_attribute("fix")


def test_variable_message_before_a_document_is_reported_after_it_repeats(start_app):
    app = start_app()
    causes = [
        app.send_messages(
            build_system_message(), build_user_message(f"Question {index}"), build_user_message(DOCUMENT)
        )
        for index in range(4)
    ]
    assert causes == ["cold", None, "prefix_changed", "prefix_changed"]


def test_timestamp_in_prefix_is_detected_per_model(start_app):
    app = start_app()
    causes = [
        app.send_messages(build_system_message(f"It is {timestamp}. {SYSTEM_PROMPT}"), model=model)
        for timestamp in TIMESTAMPS
        for model in "ab"
    ]
    assert causes == ["cold"] * 2 + ["prefix_changed"] * 4


def build_image_message(seed):
    url = f"data:image/png;base64,{random.Random(seed).randbytes(100_000).hex()}"
    return build_user_message([{"type": "image_url", "image_url": {"url": url}}])


DOCUMENTS = [generate_text(1500, index) for index in range(12)]
NORMAL_TRAFFIC = {
    "a new question": lambda rng, index: [
        build_system_message(),
        build_user_message(generate_text(rng.randint(5, 2000), rng)),
    ],
    "a token-dense suffix": lambda rng, index: [
        build_system_message(),
        build_user_message(" ".join(str(rng.random()) for _ in range(rng.randint(1, 900)))),
    ],
    "a variable suffix in one message": lambda rng, index: [
        build_user_message(f"{SYSTEM_PROMPT} {generate_text(rng.randint(5, 900), rng)}")
    ],
    "a non-ASCII suffix": lambda rng, index: [
        build_user_message(SYSTEM_PROMPT * 2 + rng.choice(["?", "¿é?", "何" * 30_000]) + str(index))
    ],
    "a growing conversation": lambda rng, index: [build_system_message(), *build_turns(2 * index + 1)],
    "interleaved conversations": lambda rng, index: [
        build_system_message(),
        *build_turns(2 * (index // 5) + 1, index % 5),
    ],
    "documents retrieved again": lambda rng, index: [
        build_system_message(),
        *map(build_user_message, rng.sample(DOCUMENTS, 3)),
        build_user_message(f"Q{index}"),
    ],
    "documents in one message": lambda rng, index: [
        build_system_message(),
        build_user_message("\n".join(rng.sample(DOCUMENTS, 2)) + f"Q{index}"),
    ],
    "documents in the system prompt": lambda rng, index: [
        build_system_message("\n".join([SYSTEM_PROMPT, *rng.sample(DOCUMENTS, 3)])),
        build_user_message(f"Q{index}"),
    ],
    "the question before the document": lambda rng, index: [
        build_system_message(),
        build_user_message(f"Q{index}: {DOCUMENTS[index % 12]}"),
    ],
    "images": lambda rng, index: [
        build_system_message(),
        build_image_message(index),
        build_user_message("What is this?"),
    ],
    "keys in any order": lambda rng, index: [
        dict(rng.sample(list(build_system_message().items()), 2)),
        build_user_message(f"Q{index}"),
    ],
}


@pytest.mark.parametrize("block_tokens", [16, 1024])
@pytest.mark.parametrize("traffic", NORMAL_TRAFFIC)
def test_normal_traffic_has_no_miss_cause(start_app, traffic, block_tokens):
    app, rng = start_app(Upstream("A", block_tokens=block_tokens)), random.Random(traffic)
    causes = [app.send_messages(*NORMAL_TRAFFIC[traffic](rng, index)) for index in range(25)]
    assert causes == ["cold"] + [None] * 24


@pytest.mark.parametrize(
    "traffic", ["a new question", "a variable suffix in one message", "images", "keys in any order"]
)
def test_missed_tokens_cover_only_the_common_prefix(start_app, traffic):
    app, rng = start_app(Upstream("A"), Upstream("B"), schedule="AB"), random.Random(traffic)
    causes = [app.send_messages(*NORMAL_TRAFFIC[traffic](rng, index)) for index in range(2)]
    assert causes == ["cold", "upstream_changed"]
    assert app.get_miss_attribute("tokens") == pytest.approx(app.gateway.log[-1].missed_tokens, rel=0.15)


LOG = "".join(
    f"2027-01-07 10:{index // 60:02}:{index % 60:02} {generate_text(12, index)}\n" for index in range(900)
)


@pytest.mark.parametrize(
    ("build_messages", "field_path", "missed_tokens"),
    [
        (
            lambda index: [
                build_system_message(f"Rules. {generate_text(2000 + 9 * index, index)} {DOCUMENT}")
            ],
            "messages[0]",
            3000,
        ),
        (
            lambda index: [
                build_user_message(
                    generate_text(700 + 50 * index, index) + DOCUMENT + generate_text(90 * index + 9, -index)
                )
            ],
            "messages[0]",
            3000,
        ),
        (
            lambda index: [build_user_message(generate_text(1500, index)), build_user_message(DOCUMENT)],
            "messages[0]",
            3000,
        ),
        (
            lambda index: [
                *build_turns(2 * index),
                build_user_message(DOCUMENT),
                build_turns(2 * index + 1)[-1],
            ],
            "messages[8]",
            3000,
        ),
        (
            lambda index: [*build_turns(2 * index), build_user_message(f"Q{index} {DOCUMENT}")],
            "messages[8]",
            3000,
        ),
        (lambda index: [build_user_message(LOG[3000 * index :][:40_000])], "messages[0]", 12_000),
    ],
    ids=[
        "variable section",
        "variable head and tail",
        "variable message",
        "moved message",
        "moved text",
        "sliding log",
    ],
)
def test_large_or_moving_change_is_found(start_app, build_messages, field_path, missed_tokens):
    app = start_app()
    for index in range(6):
        cause = app.send_messages(*build_messages(index))
    assert (cause, app.get_miss_attribute("changed_at")) == ("prefix_changed", field_path)
    assert app.get_miss_attribute("tokens") > missed_tokens * 0.75


def test_omitted_tools_are_the_change(start_app):
    app, tools = start_app(), [{"type": "function", "function": {"name": "search"}}]
    app.send_messages(build_system_message(), *build_turns(5), tools=tools)
    assert app.send_messages(build_system_message(), *build_turns(7)) == "prefix_changed"
    assert app.get_miss_attribute("changed_at") == "tools"


def test_tool_output_that_only_grows_is_no_change(start_app):
    app, causes = start_app(), []
    for index in range(6):
        output = {"type": "function_call_output", "call_id": "1", "output": LOG[: 20_000 + 9000 * index]}
        app.client.responses.create(model="m", input=[build_system_message(), output])
        causes.append(app.get_miss_attribute("cause"))
    assert causes == ["cold", *[None] * 5]
