"""With another `openai` instrumentor, a trace counts each call once and the metrics are unchanged."""

import json

import pytest

from provider_drift.simulator import Gateway
from tests.support.call_styles import INCOMPLETE_STYLES

INSTRUMENTOR_MODULES = {
    "official": "opentelemetry.instrumentation.genai.openai",
    "openllmetry": "opentelemetry.instrumentation.openai",
    "openinference": "openinference.instrumentation.openai",
}
INPUT_TOKEN_KEYS = ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt")
OUTPUT_TOKEN_KEYS = (
    "gen_ai.usage.output_tokens",
    "gen_ai.usage.completion_tokens",
    "llm.token_count.completion",
)
COST_KEYS = ("gen_ai.usage.cost", "llm.cost.total")

SCRIPT_TEMPLATE = """
import json, logging, warnings
from {module} import OpenAIInstrumentor
from tests.support.call_styles import call_create, record_call_styles
from tests.support.telemetry import InMemoryTelemetry

telemetry, other, results = InMemoryTelemetry(), OpenAIInstrumentor(), dict()

def instrument_other():
    other.instrument(tracer_provider=telemetry.tracer_provider, meter_provider=telemetry.meter_provider)

# Ignore the `request_details` warning, and those that the other instrumentors also log when used alone.
expected, handler = ("request_details", "openai.Omit", "end() on an ended span"), logging.StreamHandler()
handler.addFilter(lambda record: not any(text in record.getMessage() for text in expected))
logging.root.addHandler(handler)
warnings.filterwarnings("ignore", "coroutine 'AsyncAPIResponse.parse'")

telemetry.instrument()
results["library only"] = record_call_styles(telemetry)
provider_drift.uninstrument()
for instrument in [telemetry.instrument, instrument_other][::{order}]:
    instrument()
results["both"] = record_call_styles(telemetry)
if {order} == 1 and {is_removable}:
    other.uninstrument()
    results["other removed"] = record_call_styles(telemetry, [call_create])
    instrument_other()
provider_drift.uninstrument()
results["library removed"] = record_call_styles(telemetry, [call_create])
if "other removed" not in results:
    telemetry.instrument()
    other.uninstrument()
    results["other removed"] = record_call_styles(telemetry, [call_create])
print(json.dumps(results))
"""


def sum_attribute(spans, keys):
    return sum(
        next((span["attributes"][key] for key in keys if key in span["attributes"]), 0) for span in spans
    )


def list_library_attributes(spans):
    """Return the `provider_drift.*` attribute names, repeated for each span that has them."""
    keys = [key for span in spans for key in span["attributes"] if key.startswith("provider_drift.")]
    return sorted(key for key in keys if key != "provider_drift.joined")


def summarize_result(result, style):
    spans = result["spans"]
    if style.endswith(INCOMPLETE_STYLES):  # the number of bytes received depends on timing
        return {"calls": result["metrics"]["calls"], "has a span": bool(spans)} | {
            key: sum(key in span["attributes"] for span in spans)
            for key in ("provider_drift.upstream", "http.response.status_code")
            if " drop_" not in style
        }
    totals = {
        "input": sum_attribute(spans, INPUT_TOKEN_KEYS),
        "output": sum_attribute(spans, OUTPUT_TOKEN_KEYS),
        "span cost": sum_attribute(spans, COST_KEYS),
    }
    return {name: round(value, 9) for name, value in (totals | result["metrics"]).items()} | {
        "library attributes": list_library_attributes(spans)
    }


def list_differences(results, baseline):
    pairs = {
        style: (summarize_result(results[style], style), summarize_result(baseline[style], style))
        for style in results
    }
    return [
        f"{style}: {key} is {actual[key]}, not {expected[key]}"
        for style, (actual, expected) in pairs.items()
        for key in actual
        if actual[key] != expected[key]
    ]


@pytest.mark.parametrize("order", [1, -1], ids=["library-first", "other-first"])
@pytest.mark.parametrize("instrumentor_name", INSTRUMENTOR_MODULES)
def test_other_instrumentor_changes_neither_trace_totals_nor_metrics(runner, instrumentor_name, order):
    pytest.importorskip(INSTRUMENTOR_MODULES[instrumentor_name])
    is_removable = instrumentor_name != "openllmetry"  # its uninstrument() does not remove its wrappers
    with Gateway(models=["m"]) as gateway:
        source = SCRIPT_TEMPLATE.format(
            module=INSTRUMENTOR_MODULES[instrumentor_name], order=order, is_removable=is_removable
        )
        results = json.loads(runner.run(source, runner.start_receiver(), OPENAI_BASE_URL=gateway.base_url))
    assert all(
        result["metrics"]["calls"] == len(result["spans"]) == 1 for result in results["library only"].values()
    )
    for phase in ("both", "other removed"):
        differences = list_differences(results[phase], results["library only"])
        assert not differences, "\n".join([phase, *differences])
    for style in ("sync chat call_create", "async chat call_create", "sync embeddings call_create"):
        assert len(results["both"][style]["spans"]) == 1
        if is_removable:
            assert [span["scope"] for span in results["other removed"][style]["spans"]] == ["provider_drift"]
        result = results["library removed"][style]
        assert (
            len(result["spans"]),
            list_library_attributes(result["spans"]),
            result["metrics"]["calls"],
        ) == (1, [], 0)
        assert (
            sum_attribute(result["spans"], INPUT_TOKEN_KEYS)
            == results["library only"][style]["metrics"]["input_tokens"]
        )
