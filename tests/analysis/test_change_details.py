"""`changed_offset` and `change_kind`, from this process's history and from another worker's."""

import pytest

from provider_drift._history import local
from provider_drift.simulator import generate_text
from tests.history.fleet import Worker
from tests.support.messages import SYSTEM_PROMPT, build_system_message, build_turns, build_user_message

TOOLS = [
    {"type": "function", "function": {"name": f"t{index}", "description": generate_text(400, index)}}
    for index in range(6)
]
TURNS = build_turns(21)


@pytest.fixture(params=["memory", "local"])
def get_last_miss(request, tmp_path, monkeypatch):
    """Yield a function that sends request bodies. With a shared store, each goes through a new worker."""
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    only_worker = Worker("memory")

    def send_bodies(*bodies):
        for index, body in enumerate(bodies):
            worker = Worker("local") if request.param == "local" else only_worker
            miss = worker.send_call(now=4e9 + index, **body).miss
        return miss

    yield send_bodies
    for database in list(local._databases.values()):
        database.close()


@pytest.mark.parametrize("has_parts", [False, True])
@pytest.mark.parametrize("letter", ["e", "é", "語"])
@pytest.mark.parametrize("offset", [0, 700, 3000])
def test_offset_counts_characters_and_is_within_a_block_of_the_change(
    get_last_miss, offset, letter, has_parts
):
    text = generate_text(8000).replace("e", letter)

    def build_body(value):
        content = text[:offset] + value + text[offset:]
        parts = [{"type": "text", "text": each} for each in (content[:600], content[600:])]
        return {"messages": [build_system_message(parts if has_parts else content), *TURNS[:3]]}

    miss = get_last_miss(build_body("1"), build_body("2"))
    assert (miss.changed_at, miss.change_kind) == ("messages[0]", "text_edited")
    assert 0 <= offset - miss.changed_offset < 512


@pytest.mark.parametrize(
    ("tools", "expected"),
    [
        (TOOLS[4::-1], "tools_reordered"),
        ([dict(reversed(tool.items())) for tool in TOOLS[:5]], "tools_reordered"),
        (TOOLS[::-1], "tool_added"),
        (TOOLS[1:], "tool_added"),
        (TOOLS[1:5], "tool_removed"),
        ([], "tool_removed"),
        ([TOOLS[0] | {"strict": True}, *TOOLS[1:5]], "text_edited"),
    ],
)
def test_kind_of_a_tool_change_during_a_conversation(get_last_miss, tools, expected):
    miss = get_last_miss(
        *(
            {"tools": each, "messages": [build_system_message(), *TURNS[:count]]}
            for each, count in ((TOOLS[:5], 11), (TOOLS[:5], 13), (tools, 15))
        )
    )
    assert (miss.changed_at, miss.change_kind) == ("tools", expected)


@pytest.mark.parametrize(
    ("history", "field_path", "expected"),
    [
        (TURNS[2:17], "messages[1]", "messages_dropped"),
        ([build_user_message("A summary."), *TURNS[3:17]], "messages[1]", "messages_dropped"),
        ([*TURNS[:2], build_user_message("Edited."), *TURNS[3:17]], "messages[3]", "text_edited"),
        ([build_user_message("Inserted."), *TURNS[:17]], "messages[1]", None),
        ([TURNS[0], *TURNS[2:17]], "messages[2]", None),
    ],
)
def test_kind_of_a_change_to_the_history(get_last_miss, history, field_path, expected):
    miss = get_last_miss(
        *({"messages": [build_system_message("Be brief."), *each]} for each in (TURNS[:15], history))
    )
    assert (miss.changed_at, miss.change_kind, miss.changed_offset) == (field_path, expected, 0)


def test_span_has_the_offset_and_the_kind_only_for_a_change(start_app):
    app = start_app()
    for clock, expected in (("9:00", (None, None)), ("9:01", (0, "text_edited")), ("9:01", (None, None))):
        app.send_messages(build_system_message(f"{clock} {SYSTEM_PROMPT}"), build_user_message("Hi"))
        assert (app.get_miss_attribute("changed_offset"), app.get_miss_attribute("change_kind")) == expected
