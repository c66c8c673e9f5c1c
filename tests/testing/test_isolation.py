"""The assertion leaves nothing behind, and reports a scenario that it cannot check."""

import contextlib
import os
import time
import unittest
from datetime import datetime

import openai
import pytest

import provider_drift
from provider_drift import _state
from provider_drift.testing import _run, assert_stable_prefix
from tests.support.client_libraries import import_client
from tests.support.clients import build_json_response, create_client, httpx, send_chat
from tests.support.payloads import build_completion
from tests.testing.scenarios import build_message, get_failure, run_chat, send_messages


def test_every_date_field_differs_between_the_runs():
    times = []
    assert_stable_prefix(lambda: (times.append(datetime.now()), run_chat(questions=["Hi"])))
    first, second = times
    assert (second - first).days > 366
    assert all(old != new for old, new in zip(first.timetuple()[:5], second.timetuple()[:5], strict=True))


@pytest.mark.parametrize("error", [None, KeyError("raised by the app")])
def test_nothing_is_patched_exported_or_stored_afterwards(telemetry, error):
    client = create_client(build_json_response(build_completion()))

    def get_state():
        return dict(os.environ), dict(vars(httpx.Client)), dict(vars(openai.OpenAI)), openai.api_key

    def scenario():
        send_chat(client)
        openai.chat.completions.create(model="m", messages=[build_message("user", "Hi")])
        if error:
            raise error

    state, start_time = get_state(), time.time()
    with pytest.raises(KeyError) if error else contextlib.nullcontext():
        assert_stable_prefix(scenario)
    assert get_state() == state
    assert time.time() - start_time < 60
    assert (client.requests, list(telemetry.spans)) == ([], [])
    assert not _state.active.analyzer._history.change_index.size_bytes
    assert str(provider_drift.summary()) == "provider-drift saw no calls."
    send_chat(client)
    assert len(client.requests) == len(telemetry.spans) == 1


def test_span_of_the_anthropic_client_is_not_exported(runner):
    import_client("anthropic")
    receiver = runner.start_receiver()
    source = """
        import anthropic
        from provider_drift.testing import assert_stable_prefix
        trace.set_tracer_provider(create_tracer_provider())
        create = anthropic.Anthropic().messages.create
        messages = [dict(role="user", content="Hi")]
        assert_stable_prefix(lambda: create(model="m", max_tokens=9, messages=messages))
        trace.get_tracer("app").start_span("after", attributes={"is_after": True}).end()
    """
    runner.run(source, receiver)
    assert [span.attributes.get("is_after") for span in receiver.spans] == [True]


def test_litellm_imported_by_the_scenario_sends_nothing_from_rust(runner, server):
    import_client("litellm")
    source = f"""
        import sys, warnings
        from provider_drift.testing import assert_stable_prefix
        warnings.simplefilter("ignore")

        async def scenario():
            import litellm
            await litellm.anthropic.messages.acreate(
                model="anthropic/claude-sonnet-4-5", max_tokens=9, api_base="{server.url}",
                messages=[dict(role="user", content="Hi")],
            )

        try:
            assert_stable_prefix(scenario)
        except Exception as error:
            print(type(error).__name__)
        print(sys.modules["litellm.rust_bridge.configuration"].decide.__name__)
    """
    assert runner.run(source, runner.start_receiver()) == "UnsupportedParamsError\ndecide\n"


def test_clients_are_patched_only_when_the_scenario_imports_them(runner, server):
    import_client("anthropic")
    source = f"""
        import sys
        from provider_drift.testing import assert_stable_prefix
        arguments = dict(model="m", max_tokens=9, messages=[dict(role="user", content="Hi")])

        def call_openai():
            import openai
            openai.OpenAI(base_url="{server.url}").chat.completions.create(**arguments)

        def call_anthropic():
            import anthropic
            options = dict(aws_access_key="a", aws_secret_key="b", aws_region="us-east-1")
            client = anthropic.AnthropicBedrock(base_url="{server.url}", **options)
            print(client.messages.create(**arguments).role)

        assert_stable_prefix(call_openai)
        print("anthropic" in sys.modules)
        assert_stable_prefix(call_anthropic)
        import anthropic
        print(anthropic.AnthropicBedrock._prepare_request.__qualname__)
    """
    expected = "False\nassistant\nassistant\nAnthropicBedrock._prepare_request\n"
    assert runner.run(source, runner.start_receiver()) == expected


def test_other_http_requests_of_the_app_pass_through():
    http_client = httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(200, text="Be brief.")))

    def get_system():
        text = http_client.post("http://app.test/responses", json={}).text
        assert text == "Be brief."
        return text

    assert_stable_prefix(lambda: run_chat(get_system))


def test_scenario_without_a_call_fails():
    def list_models():
        with contextlib.suppress(openai.BadRequestError):
            openai.OpenAI().models.list()

    assert "made no call" in get_failure(lambda: None)
    assert "no stub: GET /v1/models" in get_failure(list_models)


def test_app_that_catches_exceptions_hides_no_failure(monkeypatch):
    def send_forever(max_count=None):
        for _ in range(max_count or 10**6):
            with contextlib.suppress(Exception):
                send_messages(build_message("system", str(time.time())), build_message("user", "Hi"))

    assert "messages[0] differs" in get_failure(lambda: send_forever(1))
    with pytest.raises(TypeError, match=r"a response must be .* not 5"):
        assert_stable_prefix(lambda: send_forever(1), [5])
    monkeypatch.setattr(_run, "MAX_CALL_COUNT", 3)
    assert "over 3 requests" in get_failure(send_forever)


def test_unittest_reports_a_failure():
    test_case = unittest.FunctionTestCase(
        lambda: assert_stable_prefix(lambda: run_chat(lambda: time.ctime()[-4:]))
    )
    result = unittest.TestResult()
    test_case.run(result)
    assert (len(result.failures), result.errors) == (1, [])


@pytest.mark.parametrize("arguments", [(None,), (run_chat, "text")])
def test_invalid_arguments_are_named(arguments):
    with pytest.raises(TypeError, match=r"^(scenario|responses) must be"):
        assert_stable_prefix(*arguments)
