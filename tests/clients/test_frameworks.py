"""Frameworks that call `openai` on behalf of the app."""

import importlib.util
import json
import textwrap

import pytest

from provider_drift.simulator import Gateway

OUTPUT = '{"city": "Oslo"}'
# Disable the frameworks' built-in trace upload.
DISABLE_TRACING_VARIABLES = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
}

# Bodies of an async generator that yields the output of each call.
FRAMEWORK_SOURCES = {
    "langchain_openai": """
        from langchain_openai import ChatOpenAI

        for use_responses_api in (False, True):
            model = ChatOpenAI(model="m", use_responses_api=use_responses_api)
            yield model.invoke("Hello").text
            yield (await model.ainvoke("Hello")).text
            yield "".join(chunk.text for chunk in model.stream("Hello"))
            yield "".join([chunk.text async for chunk in model.astream("Hello")])
    """,
    "agents": """
        import agents, openai

        agents.set_trace_processors([])
        for model_class in (agents.OpenAIResponsesModel, agents.OpenAIChatCompletionsModel):
            agent = agents.Agent(name="assistant", model=model_class("m", openai.AsyncOpenAI()))
            yield (await agents.Runner.run(agent, "Hello")).final_output
            result = agents.Runner.run_streamed(agent, "Hello")
            async for _ in result.stream_events():
                pass
            yield result.final_output
    """,
    "pydantic_ai": """
        from pydantic_ai import Agent
        from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel

        for is_instrumented in (False, True):
            Agent.instrument_all(is_instrumented)
            for model_class in (OpenAIChatModel, OpenAIResponsesModel):
                agent = Agent(model_class("m"))
                yield (await agent.run("Hello")).output
                async with agent.run_stream("Hello") as result:
                    output = await result.get_output()
                yield output
    """,
    "instructor": """
        import instructor, openai, pydantic

        class Location(pydantic.BaseModel):
            city: str

        def build_arguments():
            return dict(model="m", response_model=Location, messages=[dict(role="user", content="Hello")])

        client = instructor.from_openai(openai.OpenAI(), mode=instructor.Mode.JSON)
        yield json.dumps(client.create(**build_arguments()).model_dump())
        yield json.dumps(list(client.create_partial(**build_arguments()))[-1].model_dump())
        client = instructor.from_openai(openai.AsyncOpenAI(), mode=instructor.Mode.JSON)
        yield json.dumps((await client.create(**build_arguments())).model_dump())
    """,
}

SCRIPT_TEMPLATE = """
import asyncio, json

async def generate_outputs():
{body}

async def main():
    print(json.dumps([output async for output in generate_outputs()]))

trace.set_tracer_provider(create_tracer_provider())
provider_drift.instrument()
asyncio.run(main())
"""


@pytest.mark.parametrize("framework", FRAMEWORK_SOURCES)
def test_framework_output_is_unchanged_and_each_call_is_recorded_once(runner, framework):
    if not importlib.util.find_spec(framework):
        pytest.skip(f"{framework} is not installed; the integration extra has it")
    receiver = runner.start_receiver()
    source = SCRIPT_TEMPLATE.format(
        body=textwrap.indent(textwrap.dedent(FRAMEWORK_SOURCES[framework]), "    ")
    )
    with Gateway(answer=OUTPUT) as gateway:
        # Responses calls log the warning that recommends `request_details`.
        warning_count = int(framework != "instructor")
        output = runner.run(
            source, receiver, warning_count, OPENAI_BASE_URL=gateway.base_url, **DISABLE_TRACING_VARIABLES
        )
    calls = gateway.log
    assert json.loads(output.splitlines()[0]) == [OUTPUT] * len(calls)
    assert receiver.get_total("calls") == receiver.get_total("duration") == len(calls) > 0
    spans = [span.attributes for span in receiver.spans]
    assert sum("provider_drift.cache.outcome" in span for span in spans) == len(calls)
    input_tokens = sum(call.input_tokens for call in calls)
    assert sum(span.get("gen_ai.usage.input_tokens", 0) for span in spans) == input_tokens
    assert receiver.get_total("input_tokens") == input_tokens
