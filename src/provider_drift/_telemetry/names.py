"""Every attribute and metric name that the library emits."""

from typing import NamedTuple

SCOPE = "provider_drift"

OPERATION = "gen_ai.operation.name"
PROVIDER = "gen_ai.provider.name"
REQUEST_MODEL = "gen_ai.request.model"
REQUEST_STREAM = "gen_ai.request.stream"
RESPONSE_MODEL = "gen_ai.response.model"
RESPONSE_ID = "gen_ai.response.id"
FINISH_REASONS = "gen_ai.response.finish_reasons"
TIME_TO_FIRST_CHUNK = "gen_ai.response.time_to_first_chunk"
INPUT_TOKENS = "gen_ai.usage.input_tokens"
OUTPUT_TOKENS = "gen_ai.usage.output_tokens"
CACHE_READ_TOKENS = "gen_ai.usage.cache_read.input_tokens"
CACHE_WRITE_TOKENS = "gen_ai.usage.cache_write.input_tokens"
REASONING_TOKENS = "gen_ai.usage.reasoning.output_tokens"
COST = "gen_ai.usage.cost"
REQUEST_SERVICE_TIER = "openai.request.service_tier"
RESPONSE_SERVICE_TIER = "openai.response.service_tier"
SERVER_ADDRESS = "server.address"
SERVER_PORT = "server.port"
STATUS_CODE = "http.response.status_code"
RESEND_COUNT = "http.request.resend_count"
ERROR_TYPE = "error.type"
CODE_FILE_PATH = "code.file.path"
CODE_LINE_NUMBER = "code.line.number"

GATEWAY = "provider_drift.gateway"
UPSTREAM = "provider_drift.upstream"
WORKLOAD = "provider_drift.workload"
LABEL_PREFIX = "provider_drift.label."
AUTOFIX_GROUP = "provider_drift.autofix.group"
AUTOFIX_APPLIED = "provider_drift.autofix.applied"
OVERCHARGE = "provider_drift.cost.overcharge"
JOINED = "provider_drift.joined"
OUTCOME = "provider_drift.cache.outcome"
COST_SOURCE = "provider_drift.cost.source"
TIME_TO_FIRST_TOKEN = "provider_drift.time_to_first_token"
MISS_CAUSE = "provider_drift.miss.cause"
MISS_CHANGED_AT = "provider_drift.miss.changed_at"
MISS_CHANGED_OFFSET = "provider_drift.miss.changed_offset"
MISS_CHANGE_KIND = "provider_drift.miss.change_kind"
MISS_TOKENS = "provider_drift.miss.tokens"
MISS_WASTE = "provider_drift.miss.waste"
MISS_FIX = "provider_drift.miss.fix"


class Metric(NamedTuple):
    name: str
    kind: str
    unit: str
    description: str
    labels: tuple[str, ...]
    """In addition to COMMON_LABELS."""


COMMON_LABELS = (OPERATION, REQUEST_MODEL, SERVER_ADDRESS, SERVER_PORT, UPSTREAM, WORKLOAD, AUTOFIX_GROUP)


def _define_counter(
    name: str, unit: str, description: str, labels: tuple[str, ...] = (OUTCOME, COST_SOURCE)
) -> Metric:
    return Metric(
        name=f"provider_drift.{name}", kind="counter", unit=unit, description=description, labels=labels
    )


CALLS_METRIC = _define_counter(
    "calls", "{call}", "Calls, however they ended.", (OUTCOME, MISS_CAUSE, ERROR_TYPE)
)
INPUT_TOKENS_METRIC = _define_counter(
    "input_tokens", "{token}", "Input tokens, cache reads and writes included."
)
CACHE_READ_TOKENS_METRIC = _define_counter(
    "cache_read_tokens", "{token}", "Input tokens read from a prompt cache."
)
CACHE_WRITE_TOKENS_METRIC = _define_counter(
    "cache_write_tokens", "{token}", "Input tokens written to a prompt cache."
)
OUTPUT_TOKENS_METRIC = _define_counter("output_tokens", "{token}", "Output tokens, reasoning included.")
COST_METRIC = _define_counter("cost", "{USD}", "Cost of the calls that have a price.")
# On these two, the cost source is present only where the missed tokens had a price.
MISSED_TOKENS_METRIC = _define_counter(
    "missed_tokens", "{token}", "Tokens that a warm cache would have read.", (MISS_CAUSE, COST_SOURCE)
)
WASTE_METRIC = _define_counter(
    "waste", "{USD}", "Cost above the same calls, warm.", (MISS_CAUSE, COST_SOURCE)
)
OVERCHARGE_METRIC = _define_counter("overcharge", "{USD}", "Reported cost above the known price.", ())
CONVERSATIONS_METRIC = _define_counter(
    "autofix.conversations", "{conversation}", "Conversations that began while autofix was on.", ()
)
LAST_SEEN_METRIC = Metric(
    name="provider_drift.upstream.last_seen",
    kind="gauge",
    unit="s",
    description="Unix time of the latest successful call.",
    labels=(),
)
DURATION_METRIC = Metric(
    name="provider_drift.duration",
    kind="histogram",
    unit="s",
    description="Duration of a call.",
    labels=(OUTCOME,),
)
FIRST_TOKEN_METRIC = Metric(
    name=TIME_TO_FIRST_TOKEN,
    kind="histogram",
    unit="s",
    description="Time to the first token of a stream.",
    labels=(OUTCOME,),
)

METRICS = (
    CALLS_METRIC,
    INPUT_TOKENS_METRIC,
    CACHE_READ_TOKENS_METRIC,
    CACHE_WRITE_TOKENS_METRIC,
    OUTPUT_TOKENS_METRIC,
    COST_METRIC,
    MISSED_TOKENS_METRIC,
    WASTE_METRIC,
    OVERCHARGE_METRIC,
    CONVERSATIONS_METRIC,
    LAST_SEEN_METRIC,
    DURATION_METRIC,
    FIRST_TOKEN_METRIC,
)
