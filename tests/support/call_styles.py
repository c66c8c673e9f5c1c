"""Every style of making one call. Used in a subprocess, since other instrumentors patch irreversibly."""

import asyncio
import gc
import inspect
from functools import partial

import openai

from tests.support.clients import await_if_needed
from tests.support.payloads import MESSAGES


async def _read_stream(stream, first_event_only=False):
    # Check the class name, because an instrumentor's proxy implements both iterator protocols.
    if "Async" in stream.__class__.__name__ or inspect.isasyncgen(stream):
        async for _ in stream:
            if first_event_only:
                break
    else:
        for _ in stream:
            if first_event_only:
                break


async def _enter_context(manager, callback):
    if "Async" in manager.__class__.__name__:
        async with manager as response:
            await callback(response)
    else:
        with manager as response:
            await callback(response)


async def call_create(resource, arguments):
    await await_if_needed(resource.create(**arguments))


async def call_raw_response(resource, arguments):
    await await_if_needed((await await_if_needed(resource.with_raw_response.create(**arguments))).parse())


async def call_streaming_response(resource, arguments):
    await _enter_context(
        resource.with_streaming_response.create(**arguments),
        lambda response: await_if_needed(response.parse()),
    )


async def call_parse(resource, arguments):
    await await_if_needed(resource.parse(**arguments))


async def read_stream(resource, arguments):
    await _read_stream(await await_if_needed(resource.create(stream=True, **arguments)))


async def read_raw_stream(resource, arguments):
    response = await await_if_needed(resource.with_raw_response.create(stream=True, **arguments))
    await _read_stream(await await_if_needed(response.parse()))


async def read_response_lines(resource, arguments):
    manager = resource.with_streaming_response.create(stream=True, **arguments)
    await _enter_context(manager, lambda response: _read_stream(response.iter_lines()))


async def read_stream_helper(resource, arguments):
    await _enter_context(resource.stream(**arguments), _read_stream)


async def close_stream(resource, arguments):
    stream = await await_if_needed(resource.create(stream=True, **arguments))
    await _read_stream(stream, first_event_only=True)
    await await_if_needed(stream.close())


async def close_stream_helper(resource, arguments):
    await _enter_context(resource.stream(**arguments), partial(_read_stream, first_event_only=True))


async def drop_started_stream(resource, arguments):
    await _read_stream(
        await await_if_needed(resource.create(stream=True, **arguments)), first_event_only=True
    )


async def drop_unread_stream(resource, arguments):
    await await_if_needed(resource.create(stream=True, **arguments))


async def call_unknown_model(resource, arguments):
    try:
        await await_if_needed(resource.create(**arguments | {"model": "unknown"}))
    except openai.APIStatusError:
        return
    raise AssertionError("the gateway accepted the model 'unknown'")


_NON_STREAMING_STYLES = (call_create, call_raw_response, call_streaming_response, call_unknown_model)
_ABANDONED_STYLES = (close_stream, close_stream_helper, drop_started_stream, drop_unread_stream)
_ALL_STYLES = (
    *_NON_STREAMING_STYLES,
    *_ABANDONED_STYLES,
    call_parse,
    read_stream,
    read_raw_stream,
    read_response_lines,
    read_stream_helper,
)
_APIS = {
    "chat": (lambda client: client.chat.completions, {"messages": MESSAGES}, _ALL_STYLES),
    "responses": (lambda client: client.responses, {"input": "Hello"}, _ALL_STYLES),
    "completions": (lambda client: client.completions, {"prompt": "Hello"}, (call_create, read_stream)),
    "embeddings": (lambda client: client.embeddings, {"input": "Hello"}, _NON_STREAMING_STYLES),
}
INCOMPLETE_STYLES = tuple(style.__name__ for style in (*_ABANDONED_STYLES, call_unknown_model))


async def _record_call(telemetry, make_call, is_abandoned):
    telemetry.exporter.clear()
    gc.freeze()  # shortens the gc.collect() calls below
    metric_names = ("calls", "input_tokens", "output_tokens", "cost")
    initial_totals = {name: telemetry.get_total(name) for name in metric_names}
    with telemetry.tracer_provider.get_tracer("app").start_as_current_span("app"):
        await make_call()
    # An abandoned stream's span may need a garbage collection and an event loop iteration to end.
    for _ in range(500 if is_abandoned else 0):
        if len(telemetry.spans) > 1 and telemetry.get_total("calls") > initial_totals["calls"]:
            break
        gc.collect()
        await asyncio.sleep(0.01)
    spans = [
        {"scope": span.instrumentation_scope.name, "attributes": dict(span.attributes)}
        for span in telemetry.spans
        if span.name != "app"
    ]
    return {
        "spans": spans,
        "metrics": {name: telemetry.get_total(name) - initial_totals[name] for name in metric_names},
    }


def record_call_styles(telemetry, selected_styles=None):
    """Return the spans and metric increments of each call, keyed by "<mode> <API> <style>"."""

    async def record_all():
        results = {}
        for mode, client in (("sync", openai.OpenAI()), ("async", openai.AsyncOpenAI())):
            for name, (get_resource, arguments, styles) in _APIS.items():
                for style in selected_styles or styles:
                    make_call = partial(style, get_resource(client), {"model": "m"} | arguments)
                    results[f"{mode} {name} {style.__name__}"] = await _record_call(
                        telemetry, make_call, style in _ABANDONED_STYLES
                    )
            await await_if_needed(client.close())
        return results

    return asyncio.run(record_all())
