"""LiteLLM's `Router`, and the public functions that are wrapped for it."""

import asyncio
import copy
import inspect
import pickle

import pytest

from provider_drift.simulator import Gateway, Upstream, generate_text
from tests.rewrite.workloads import build_chat
from tests.support.assertions import join_finalizer_threads
from tests.support.client_libraries import import_client
from tests.support.clients import await_if_needed
from tests.support.payloads import MESSAGES

litellm = import_client("litellm")


def create_router(route, url):
    """Create a router with two deployments; the tags "east" and "west" select one."""
    model_list = [
        {
            "model_name": "group",
            "model_info": {"id": name},
            "litellm_params": {
                "model": f"{route}/m",
                "api_base": url,
                "api_key": f"key-{name}",
                "tags": [name],
            },
        }
        for name in ("east", "west")
    ]
    return litellm.Router(model_list=model_list, enable_tag_filtering=True, num_retries=0)


@pytest.mark.parametrize("route", ["openai", "openrouter", "anthropic"])
def test_change_of_deployment_is_upstream_changed(telemetry, route):
    async def send_calls(router):
        for name in ("east", "east", "west"):
            await router.acompletion(model="group", messages=messages, metadata={"tags": [name]})

    messages = [{"role": "user", "content": generate_text(3000)}]
    with Gateway([Upstream("Alder"), Upstream("Birch")], schedule=["Alder", "Alder", "Birch"]) as gateway:
        url = gateway.anthropic_base_url if route == "anthropic" else gateway.base_url
        asyncio.run(send_calls(create_router(route, url)))
    upstreams = [span.attributes["provider_drift.upstream"] for span in telemetry.spans]
    assert upstreams == [f"{route}/m#east/Alder"] * 2 + [f"{route}/m#west/Birch"]
    attributes = telemetry.last_attributes
    assert (attributes["provider_drift.gateway"], attributes["provider_drift.miss.cause"]) == (
        "litellm",
        "upstream_changed",
    )


@pytest.mark.parametrize("method_name", ["completion", "acompletion"])
def test_failure_names_its_deployment_and_a_later_direct_call_has_none(telemetry, method_name):
    async def send_calls(gateway):
        complete = getattr(create_router("openrouter", gateway.base_url), method_name)
        with pytest.raises(litellm.RateLimitError):
            await await_if_needed(complete(model="group", messages=MESSAGES))
        litellm.completion(model="openrouter/m", messages=MESSAGES, api_base=gateway.base_url, api_key="key")

    with Gateway() as gateway:
        gateway.fail_next(429)
        asyncio.run(send_calls(gateway))
    failed, direct = (span.attributes for span in telemetry.spans)
    assert (failed["error.type"], failed["provider_drift.upstream"][:13]) == ("429", "openrouter/m#")
    assert direct["provider_drift.upstream"] == "Alder"


@pytest.mark.parametrize("route", ["openai", "openrouter", "anthropic"])
def test_stream_that_the_app_keeps_is_recorded_at_its_end(telemetry, route):
    with Gateway() as gateway:
        url = gateway.anthropic_base_url if route == "anthropic" else gateway.base_url
        stream = litellm.completion(
            model=f"{route}/m", messages=MESSAGES, api_base=url, api_key="key", stream=True
        )
        list(stream)
    join_finalizer_threads()
    assert telemetry.get_total("input_tokens") == gateway.log[0].input_tokens


def test_wrapped_functions_can_be_inspected_copied_and_pickled(telemetry):
    assert inspect.iscoroutinefunction(litellm.acompletion)
    assert copy.deepcopy(litellm.completion) is litellm.completion
    assert pickle.loads(pickle.dumps(litellm.completion)) == litellm.completion


@pytest.mark.parametrize("holdout_share", [0, 1])
@pytest.mark.parametrize(
    ("method_name", "field_name"), [("acompletion", "messages"), ("aresponses", "input")]
)
def test_autofix_keeps_a_conversation_on_one_deployment(telemetry, holdout_share, method_name, field_name):
    async def send_calls(url):
        parameters = {"model": "openai/m", "api_base": url, "api_key": "key"}
        deployments = [
            {"model_name": "group", "model_info": {"id": name}, "litellm_params": parameters}
            for name in "abcd"
        ]
        router = litellm.Router(model_list=deployments, optional_pre_call_checks=["session_affinity"])
        try:
            for body in build_chat(0, 12):
                await getattr(router, method_name)(model="group", **{field_name: body["messages"]})
        finally:
            router.discard()

    telemetry.instrument(autofix=True, autofix_holdout=holdout_share)
    with Gateway() as gateway:
        asyncio.run(send_calls(gateway.base_url))
    upstreams = {span.attributes["provider_drift.upstream"] for span in telemetry.spans}
    assert (len(upstreams) > 1) == bool(holdout_share)
    assert telemetry.last_attributes.get("provider_drift.autofix.applied") == (
        None if holdout_share else ("affinity",)
    )
