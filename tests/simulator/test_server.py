import json
import subprocess
import sys
import threading

import openai
import pytest

from provider_drift.simulator import Gateway, Prices, Upstream, generate_text, prose

from .conftest import build_messages

PREFIX = generate_text(2000)
OUTPUT_TEXT = "Yes, it is."
METADATA_HEADERS = {"X-OpenRouter-Metadata": "enabled"}


def test_chat_reports_usage_and_cost(start_app):
    app = start_app(
        Upstream("Alder", prices=Prices(input=2, output=10, cache_read=0.2, cache_write=2.5)),
        answer=OUTPUT_TEXT,
    )
    app.send_question(PREFIX[:7000])
    raw_response = app.client.chat.completions.with_raw_response.create(
        model="m", messages=build_messages(PREFIX)
    )
    response = raw_response.parse()
    usage = response.usage.model_dump()
    read_tokens, written_tokens = (
        usage["prompt_tokens_details"][name] for name in ("cached_tokens", "cache_write_tokens")
    )
    uncached_tokens = usage["prompt_tokens"] - read_tokens - written_tokens

    assert raw_response.headers["x-generation-id"] == response.id
    assert response.choices[0].message.content == OUTPUT_TEXT
    assert min(read_tokens, written_tokens) > 0
    input_cost = (uncached_tokens * 2 + read_tokens * 0.2 + written_tokens * 2.5) / 1e6
    assert usage["cost_details"]["upstream_inference_prompt_cost"] == pytest.approx(input_cost)
    assert usage["cost"] == pytest.approx(input_cost + usage["completion_tokens"] * 10 / 1e6)


def test_stream_sends_first_event_before_prefill_finishes(start_app):
    prefill_finished = threading.Event()
    app = start_app(answer=OUTPUT_TEXT, sleep=lambda _: prefill_finished.wait(60))
    stream = app.client.chat.completions.create(model="m", messages=build_messages(PREFIX), stream=True)
    first_delta = next(stream).choices[0].delta
    prefill_finished.set()
    chunks = list(stream)

    assert (first_delta.role, first_delta.content) == ("assistant", "")
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == OUTPUT_TEXT
    assert {chunk.provider for chunk in chunks} == {"Alder"}
    assert chunks[-1].usage.prompt_tokens == app.gateway.get_ground_truth(chunks[-1].id).input_tokens


def test_stream_starts_with_comment_and_ends_with_done(start_app):
    create = start_app().client.chat.completions.with_streaming_response.create
    with create(model="m", messages=build_messages("Hi"), stream=True) as response:
        lines = [line for line in response.iter_lines() if line]
    assert (lines[0], lines[-1]) == (": OPENROUTER PROCESSING", "data: [DONE]")


def test_delay_is_linear_in_uncached_tokens(start_app):
    sleep_seconds = []
    app = start_app(
        Upstream("Alder", latency=1, prefill_seconds=2), sleep=sleep_seconds.append, time_scale=0.5
    )
    calls = [app.send_question(PREFIX), app.send_question(PREFIX)]
    assert sleep_seconds == pytest.approx(
        [0.5 + (call.input_tokens - call.read_tokens) / 1000 for call in calls]
    )
    assert sleep_seconds[1] < sleep_seconds[0] / 3


def test_responses_api_reports_upstream_only_with_metadata_header(start_app):
    client = start_app(answer=OUTPUT_TEXT).client
    without_metadata = client.responses.create(model="m", instructions=PREFIX, input="Why?")
    with client.responses.stream(
        model="m", input=build_messages(PREFIX), extra_headers=METADATA_HEADERS
    ) as stream:
        with_metadata = stream.get_final_response()

    assert without_metadata.output_text == with_metadata.output_text == OUTPUT_TEXT
    assert "Alder" not in without_metadata.to_json()
    [endpoint] = with_metadata.openrouter_metadata["endpoints"]["available"]
    assert (endpoint["provider"], endpoint["selected"]) == ("Alder", True)
    assert with_metadata.usage.model_dump()["input_tokens_details"]["cached_tokens"] > 1900


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_legacy_completions_return_text_and_cached_tokens(start_app):
    client = start_app(answer=OUTPUT_TEXT).client
    response = client.completions.create(model="m", prompt=PREFIX)
    chunks = list(client.completions.create(model="m", prompt=PREFIX + " More.", stream=True))
    assert response.choices[0].text == "".join(chunk.choices[0].text for chunk in chunks) == OUTPUT_TEXT
    assert chunks[-1].usage.prompt_tokens_details.cached_tokens > 1900


def test_embeddings_have_cost_and_no_miss_cause(start_app):
    app = start_app()
    base64_response = app.client.embeddings.create(model="m", input=[PREFIX, "two"])
    float_response = app.client.embeddings.create(model="m", input=PREFIX, encoding_format="float")
    assert len(base64_response.data) == 2
    assert base64_response.data[0].embedding == pytest.approx(float_response.data[0].embedding)
    assert float_response.usage.cost == pytest.approx(float_response.usage.prompt_tokens / 1e6)
    assert app.gateway.get_ground_truth(float_response.id).cause is None


def test_max_tokens_truncates_output(start_app):
    client = start_app(answer=OUTPUT_TEXT).client
    choice = client.chat.completions.create(model="m", messages=build_messages("Hi"), max_tokens=1).choices[0]
    assert (choice.message.content, choice.finish_reason) == ("Yes", "length")
    assert client.responses.create(model="m", input="Hi", max_output_tokens=1).status == "incomplete"


def test_token_count_depends_on_text_type(start_app):
    app = start_app()
    rows = json.dumps([{"id": index, "status": "open", "tags": ["late"]} for index in range(200)])
    text_tokens, json_tokens, digit_tokens = (
        app.send_question(text[:5000]).input_tokens for text in (PREFIX, rows, "31 " * 2000)
    )
    assert text_tokens * 1.3 < json_tokens < digit_tokens


def test_image_token_count_is_independent_of_size(start_app):
    app = start_app()
    small, large = (
        app.send_question(
            PREFIX, [{"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * size}}]
        )
        for size in (8, 80_000)
    )
    assert small.input_tokens == large.input_tokens
    assert large.read_tokens <= large.input_tokens - 765


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"model": "other"}, openai.BadRequestError, "not a valid model"),
        ({"extra_body": {"messages": []}}, openai.BadRequestError, "specify messages"),
        ({"extra_body": {"messages": [1]}}, openai.BadRequestError, "Invalid request"),
        ({"extra_body": {"provider": {"only": ["oak"]}}}, openai.NotFoundError, "No allowed providers"),
        ({"extra_headers": {"Authorization": "Bearer wrong"}}, openai.AuthenticationError, "credentials"),
    ],
)
def test_invalid_request_is_rejected(start_app, options, error, message):
    app = start_app(api_key="key", models=["m"])
    with pytest.raises(error, match=message):
        app.send_question("Hi", **options)
    assert app.send_question("Hi").upstream == "Alder"


def test_only_known_paths_are_served(start_app):
    app = start_app(models=["m"])
    assert [model.id for model in app.client.models.list()] == ["m"]
    app.client.base_url = app.gateway.base_url.removesuffix("/v1")
    with pytest.raises(openai.NotFoundError):
        app.send_question("Hi")


def test_injected_error_reports_upstream_and_skips_cache_write(start_app):
    app = start_app()
    app.gateway.fail_next(429)
    app.gateway.fail_next(in_stream=True)
    with pytest.raises(openai.RateLimitError) as error_info:
        app.send_question(PREFIX)
    stream = app.client.chat.completions.create(model="m", messages=build_messages(PREFIX), stream=True)
    with pytest.raises(openai.APIError, match="Provider returned error"):
        list(stream)

    assert error_info.value.body["metadata"] == {"provider_name": "Alder"}
    assert app.send_question(PREFIX).cause == "cold"


def test_close_terminates_open_connections(start_app):
    app = start_app()
    app.send_question("Hi")
    app.gateway.close()
    with pytest.raises(openai.APIConnectionError):
        app.send_question("Hi")


def test_log_retains_latest_log_size_calls(start_app):
    app = start_app(log_size=2)
    calls = [app.send_question("Hi") for _ in range(3)]
    assert app.gateway.log == calls[1:]


def test_invalid_argument_raises_value_error():
    with pytest.raises(ValueError, match="Oak"):
        Gateway(schedule=["Oak"])
    with pytest.raises(ValueError, match="replicas"):
        Upstream("Oak", replicas=0)


def test_prose_is_alias_of_generate_text():
    assert prose is generate_text


def test_main_module_serves_until_sigterm():
    command = [sys.executable, "-m", "provider_drift.simulator", "--port", "0", "--time-scale", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            with openai.OpenAI(base_url=process.stdout.readline().split()[-1], api_key="key") as client:
                response = client.chat.completions.create(model="m", messages=build_messages("Hi"))
        finally:
            process.terminate()
    assert response.provider == "Alder"
    assert process.returncode == 0
