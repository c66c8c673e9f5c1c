"""A call with waste names the app's line; any other does not look for it."""

import asyncio
import sys

import openai
import pytest

from provider_drift import _invocation
from provider_drift._call_site import find_call_site
from provider_drift.simulator import Gateway
from tests.support.messages import SYSTEM_PROMPT, build_system_message, build_user_message


@pytest.fixture
def client_options():
    with Gateway() as gateway:
        yield {"base_url": gateway.base_url, "api_key": "key"}


def build_arguments(clock):
    return {
        "model": "m",
        "messages": [build_system_message(f"{clock} {SYSTEM_PROMPT}"), build_user_message("Hi")],
    }


def list_call_sites(telemetry):
    return [
        tuple(map(span.attributes.get, ("code.file.path", "code.line.number"))) for span in telemetry.spans
    ]


@pytest.mark.parametrize("stream", [False, True])
def test_only_a_call_with_waste_has_its_call_site(telemetry, client_options, stream):
    client = openai.OpenAI(**client_options)
    options = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    for clock in ("9:00", "9:01", "9:01"):
        line_number = sys._getframe().f_lineno + 1
        result = client.chat.completions.create(**build_arguments(clock), **options)
        list(result)
    assert list_call_sites(telemetry) == [(None, None), (__file__, line_number), (None, None)]


@pytest.mark.parametrize("wrap_call", [lambda call: call, asyncio.create_task, asyncio.gather])
def test_call_in_another_task_has_the_line_that_awaits_it(telemetry, client_options, wrap_call):
    async def send_calls():
        async with openai.AsyncOpenAI(**client_options) as client:
            for clock in ("9:00", "9:01"):
                await wrap_call(client.chat.completions.create(**build_arguments(clock)))

    asyncio.run(send_calls())
    assert list_call_sites(telemetry)[1] == (__file__, send_calls.__code__.co_firstlineno + 3)


def test_call_without_waste_does_not_inspect_the_stack(telemetry, client_options, monkeypatch):
    monkeypatch.setattr(_invocation, "find_call_site", lambda: 1 / 0)
    for _ in range(2):
        openai.OpenAI(**client_options).chat.completions.create(**build_arguments("9:00"))
    assert telemetry.last_attributes["provider_drift.cache.outcome"] == "hit"


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/venv/site-packages/framework.py", __file__),
        ("/usr/dist-packages/framework.py", __file__),
        (asyncio.__file__, __file__),
        ("<frozen runpy>", __file__),
        ("/srv/my-site-packages/app.py", "/srv/my-site-packages/app.py"),
        ("/srv/\x1b.py", "/srv/\\x1b.py"),
    ],
)
def test_library_frames_are_skipped_and_the_path_is_escaped(path, expected):
    assert eval(compile("find()", path, "eval"), {"find": find_call_site}).file_path == expected
