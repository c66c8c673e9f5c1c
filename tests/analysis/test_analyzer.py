"""Which calls are added to the history, and which calls share a cache."""

import itertools
import random
from collections import Counter

import openai
import pytest

from provider_drift._analysis.analyzer import CacheAnalyzer
from provider_drift._records import ResponseInfo, Usage
from provider_drift.simulator import Upstream, generate_text
from tests.support.analysis import REQUEST, parse_texts
from tests.support.clients import build_json_response, create_client, send_chat
from tests.support.messages import SYSTEM_PROMPT, build_system_message, build_turns
from tests.support.payloads import build_completion, build_response


def test_failed_call_is_not_added_to_history(start_app):
    app = start_app()
    app.gateway.fail_next(502)
    with pytest.raises(openai.APIError):
        app.send_messages(build_system_message())
    assert app.send_messages(build_system_message()) == "cold"


def test_cache_is_separate_per_api_key_and_model(telemetry):
    for key, model in (("a", "m"), ("b", "m"), ("a", "n"), ("a", "m")):
        send_chat(
            create_client(build_json_response(build_completion()), api_key=key),
            messages=[build_system_message()],
            model=model,
        )
    assert [span.attributes["provider_drift.miss.cause"] for span in telemetry.spans] == ["cold"] * 3 + [
        "unexplained"
    ]


def test_call_without_usage_is_added_to_history(telemetry):
    for fields in ({"provider": "A", "usage": None}, {"provider": "B"}):
        send_chat(
            create_client(build_json_response(build_completion(**fields))), messages=[build_system_message()]
        )
    assert telemetry.last_attributes["provider_drift.miss.cause"] == "upstream_changed"


def test_open_stream_counts_as_cached_after_its_first_token(start_app):
    app = start_app(Upstream("A"), Upstream("B"), schedule="AB")
    with app.client.chat.completions.create(
        model="m", messages=[build_system_message()], stream=True
    ) as stream:
        while not next(stream).choices[0].delta.content:
            pass
        assert app.send_messages(build_system_message()) == "upstream_changed"


def test_server_side_state_has_no_miss_cause(telemetry):
    for _ in range(2):
        create_client(build_json_response(build_response())).responses.create(
            model="m", input=SYSTEM_PROMPT, previous_response_id="resp_0"
        )
    assert "provider_drift.miss.cause" not in telemetry.last_attributes


def test_zero_history_size_disables_miss_causes(start_app):
    app = start_app(Upstream("A", caches=False))
    app.telemetry.instrument(history_mb=0)
    assert [app.send_messages(build_system_message()) for _ in range(2)] == [None, None]


@pytest.mark.parametrize("order", ["by document", "by question", "random"])
def test_causes_of_a_burst_are_independent_of_its_order(order):
    pairs = list(itertools.product(range(100), range(3)))
    if order == "by question":
        pairs.sort(key=lambda pair: pair[1])
    elif order == "random":
        random.Random(1).shuffle(pairs)
    analyzer = CacheAnalyzer({}, {}, 10**7)
    requests = [
        analyzer.start_request(
            REQUEST, b"", parse_texts(["Rules", generate_text(2000, document), f"Q{question}"]), 1
        )
        for document, question in pairs
    ]
    response = ResponseInfo(is_complete=True, usage=Usage(input_tokens=2000, cache_read_tokens=0))
    causes = Counter(
        analyzer.finish_request(REQUEST, response, each, True, 2).miss.cause for each in requests
    )
    assert causes == {"cold": 100, "concurrent": 200}


def test_small_shortfall_is_reported_where_an_earlier_call_gives_the_token_count(start_app):
    app = start_app(Upstream("A"), Upstream("B"), schedule="AABA")
    causes = [app.send_messages(build_system_message(), *build_turns(count)) for count in (37, 39, 41, 43)]
    assert causes == ["cold", None, "upstream_changed", "upstream_changed"]
    expected_tokens = app.gateway.log[-2].input_tokens - app.gateway.log[-1].read_tokens
    assert expected_tokens < 0.05 * app.gateway.log[-1].input_tokens
    assert app.get_miss_attribute("tokens") == pytest.approx(expected_tokens, abs=64)
