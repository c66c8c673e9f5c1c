"""Every client and framework accepts the stubs, and has its prompts checked."""

import asyncio
import inspect
from datetime import date
from typing import Literal

import openai
import pydantic
import pytest

from provider_drift.testing import Reply, ToolCall, assert_stable_prefix
from tests.support.client_libraries import CLIENT_LIBRARIES, import_client, requires_current_responses_types
from tests.support.clients import await_if_needed
from tests.testing.scenarios import POLICY, QUESTIONS, build_message, get_failure

MESSAGES = [build_message("user", "Hi")]
STUB_TEXT = "This is response stub0001."


class Order(pydantic.BaseModel):
    name: str = pydantic.Field(min_length=12)
    status: Literal["open", "closed"]
    count: int = pydantic.Field(gt=5)
    share: float = pydantic.Field(gt=0, lt=1)
    due: date
    parts: list[Order]
    parent: Order | None


def check_both_prompts(run_app, field_path, **options):
    assert_stable_prefix(lambda: run_app(POLICY), **options)
    failure = get_failure(lambda: run_app(f"{POLICY} Today is {date.today()}."), **options)
    assert f"{field_path} differs" in failure
    return failure


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("name", CLIENT_LIBRARIES)
def test_client_gets_a_stub_without_a_key(server, name, is_async, stream):
    library = CLIENT_LIBRARIES[name]
    import_client(name.partition("-")[0])

    async def run_app(system):
        prompt = (
            {"system": system}
            if name == "anthropic"
            else {"messages": [build_message("system", system), *MESSAGES]}
        )
        result = await await_if_needed(
            library.send_request(server.url, is_async, None, stream=stream, **prompt)
        )
        if stream:
            result = [each async for each in result] if is_async else list(result)
        assert STUB_TEXT in repr(result)

    failure = check_both_prompts(run_app, "system" if library.uses_messages else "messages[0]")
    assert f"Call site: {inspect.getsourcefile(run_app).rpartition('testing')[0]}" in failure


def test_litellm_route_that_sends_from_rust_is_refused(server):
    litellm = import_client("litellm")
    arguments = {"model": "anthropic/claude-sonnet-4-5", "max_tokens": 9, "api_base": server.url}
    with pytest.raises(litellm.UnsupportedParamsError, match="Rust"):
        assert_stable_prefix(lambda: litellm.anthropic.messages.acreate(messages=MESSAGES, **arguments))


@pytest.mark.parametrize(
    ("class_name", "options"),
    [
        ("Anthropic", {}),
        ("AnthropicBedrock", {"aws_region": "r", "aws_access_key": "a", "aws_secret_key": "s"}),
        ("AnthropicVertex", {"region": "r", "project_id": "p", "access_token": "t"}),
    ],
)
def test_anthropic_client_created_earlier_streams_each_kind_of_block(server, class_name, options):
    client = getattr(import_client("anthropic"), class_name)(base_url=server.url, **options)

    def scenario():
        with client.messages.stream(model="m", max_tokens=9, messages=MESSAGES) as stream:
            thinking, text, tool_use = stream.get_final_message().content
        assert (thinking.thinking, text.text, tool_use.input) == ("Hmm.", "Wait.", {"a": 1})

    assert_stable_prefix(
        scenario, [Reply(reasoning="Hmm.", text="Wait.", tool_calls=[ToolCall("f", {"a": 1})])]
    )


@requires_current_responses_types
def test_openai_stubs_are_valid_in_each_api():
    client = openai.OpenAI(api_key="key", _strict_response_validation=True)

    def scenario():
        with client.responses.stream(model="m", input="Hi") as stream:
            assert [item.type for item in stream.get_final_response().output] == [
                "reasoning",
                "message",
                "function_call",
            ]
        with client.chat.completions.stream(model="m", messages=MESSAGES) as stream:
            assert stream.get_final_completion().choices[0].message.tool_calls[0].function.name == "f"
        assert client.completions.create(model="m", prompt="Hi").choices[0].text == "Wait."
        assert len(openai.embeddings.create(model="m", input=["a", "b"]).data[1].embedding) == 1536
        assert not openai.moderations.create(input="Hi").results[0].flagged

    assert_stable_prefix(
        scenario, lambda _: Reply(reasoning="Hmm.", text="Wait.", tool_calls=[ToolCall("f")])
    )


def test_structured_output_satisfies_the_schema():
    def scenario():
        client = openai.OpenAI()
        assert client.responses.parse(model="m", input="Hi", text_format=Order).output_parsed.count == 6
        completion = client.beta.chat.completions if openai.__version__ < "2" else client.chat.completions
        assert completion.parse(model="m", messages=MESSAGES, response_format=Order).choices[0].message.parsed

    assert_stable_prefix(scenario)


@pytest.mark.parametrize("stream", [False, True])
def test_response_body_can_be_supplied(stream):
    def scenario():
        result = openai.chat.completions.create(model="m", messages=MESSAGES, stream=stream)
        assert (next(result).choices[0].delta if stream else result.choices[0].message).content == "Hello"

    assert_stable_prefix(scenario, [{"choices": [{"message": build_message("assistant", "Hello")}]}])


def get_weather(city: str) -> str:
    """Return the weather in a city."""
    return f"Rain in {city}"


@pytest.mark.parametrize(
    ("module_name", "class_name", "options", "field_path"),
    [
        ("langchain_openai", "ChatOpenAI", {}, "messages[0]"),
        ("langchain_openai", "ChatOpenAI", {"use_responses_api": True}, "input[0]"),
        ("langchain_anthropic", "ChatAnthropic", {"max_tokens": 9}, "system"),
    ],
)
@pytest.mark.parametrize("streaming", [False, True])
def test_langchain_agent(module_name, class_name, options, field_path, streaming):
    model_class = getattr(import_client(module_name), class_name)
    tool = import_client("langchain_core.tools").tool(get_weather)

    async def run_agent(system):
        model = model_class(model="m", streaming=streaming, **options).bind_tools([tool])
        history = [("system", system)]
        for question in QUESTIONS[:2]:
            history.append(("user", question))
            while (answer := await model.ainvoke(history)).tool_calls:
                history += [answer, *map(tool.invoke, answer.tool_calls)]
            history.append(answer)
        assert history[3].content == "Rain in Oslo"

    failure = check_both_prompts(run_agent, field_path, responses=[ToolCall("get_weather", {"city": "Oslo"})])
    assert f"Call site: {__file__}:{run_agent.__code__.co_firstlineno + 5}\n" in failure


@pytest.mark.parametrize(
    ("model", "field_path"),
    [("openai-chat:m", "messages[0]"), ("openai-responses:m", "instructions"), ("anthropic:m", "system")],
)
@pytest.mark.parametrize("output_type", [str, Order])
def test_pydantic_ai_agent(model, field_path, output_type):
    pydantic_ai = import_client("pydantic_ai")

    async def run_agent(system):
        agent = pydantic_ai.Agent(model, instructions=system, tools=[get_weather], output_type=output_type)
        result = await agent.run(QUESTIONS[0])
        assert "Rain in Oslo" in repr(result.all_messages())
        async with agent.run_stream(QUESTIONS[1], message_history=result.all_messages()) as stream:
            assert isinstance(await stream.get_output(), output_type)

    failure = check_both_prompts(run_agent, field_path, responses=[ToolCall("get_weather", {"city": "Oslo"})])
    assert f"Call site: {__file__}:{run_agent.__code__.co_firstlineno + 2}\n" in failure


def test_async_scenario_runs_from_a_running_loop():
    client = openai.AsyncOpenAI(api_key="key")

    async def run_app(system):
        await asyncio.gather(
            *(client.responses.create(model="m", instructions=system, input=each) for each in QUESTIONS)
        )

    async def check_in_loop():
        check_both_prompts(run_app, "instructions")

    asyncio.run(check_in_loop())
