"""Immutable records of one call. None always means unknown."""

from typing import Literal

from msgspec import Struct

type Api = Literal["chat", "responses", "completions", "embeddings", "messages"]
type Outcome = Literal["hit", "miss", "unreported", "no_usage", "replayed"]
type CostSource = Literal["reported", "estimated"]
type Cause = Literal[
    "too_short",
    "marker_missing",
    "marker_misplaced",
    "concurrent",
    "upstream_changed",
    "expired",
    "unexplained",
    "settings_changed",
    "prefix_changed",
    "unattributed",
    "cold",
]
type MissDetail = Literal["markers_dropped", "ttl_dropped", "beyond_lookback", "text_appended"]
type ChangeKind = Literal["text_edited", "tools_reordered", "tool_added", "tool_removed", "messages_dropped"]
type Autofix = Literal["affinity", "markers"]
type AutofixGroup = Literal["treatment", "holdout"]
type LabelPairs = tuple[tuple[str, str], ...]
"""Sorted by key."""
type Route = tuple[str | None, str | None]
"""The upstream that served a call, and the model that it served."""

LONG_TTL_SECONDS = 3600


class ServerInfo(Struct, frozen=True, kw_only=True, gc=False, eq=False):
    url: str
    """Without user, password or query."""
    host: str
    port: int
    provider: str = "openai"
    gateway: str | None = None
    is_known: bool = False
    """A public service that is recognized by its host name."""
    always_sends_usage: bool = False
    omits_zero_counts: bool = False


class Workload(Struct, frozen=True, kw_only=True, gc=False, cache_hash=True):
    name: str | None = None
    labels: LabelPairs = ()


class RequestInfo(Struct, frozen=True, kw_only=True, gc=False, eq=False):
    """Shared by all calls with equal fields, and hashed by identity."""

    api: Api
    operation: str
    server: ServerInfo
    model: str | None
    is_streamed: bool = False
    service_tier: str | None = None
    speed: str | None = None
    workload: str | None = None
    labels: LabelPairs = ()
    metric_labels: LabelPairs = ()
    model_group: str | None = None
    """Set if the client itself routes among deployments: their calls then share one history."""


class Usage(Struct, frozen=True, kw_only=True, gc=False):
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    long_cache_write_tokens: int | None = None
    """The part of `cache_write_tokens` with a TTL of one hour."""
    reasoning_tokens: int | None = None
    speed: str | None = None
    is_multi_pass: bool = False
    """The counts are summed over several passes of a hosted tool, so they do not describe the prompt."""
    has_extra_charges: bool = False
    """The call used audio, image output or hosted tools, which text rates do not price."""


class ProviderDiagnostics(Struct, frozen=True, kw_only=True, gc=False):
    reason: str | None
    """None if the provider reports that nothing was missed."""
    missed_tokens: int | None


class ResponseInfo(Struct, frozen=True, kw_only=True, gc=False):
    upstream: str | None = None
    gateway: str | None = None
    model: str | None = None
    id: str | None = None
    error_type: str | None = None
    is_complete: bool = False
    is_replayed: bool = False
    usage: Usage | None = None
    cost_usd: float | None = None
    input_cost_usd: float | None = None
    finish_reasons: tuple[str, ...] | None = None
    service_tier: str | None = None
    diagnostics: ProviderDiagnostics | None = None
    billing_provider: str | None = None
    """The upstream's provider name or URL, without deployment or target."""
    gateway_fee_usd: float | None = None
    """The part of `cost_usd` that the gateway charges on top of the provider's bill."""
    underlying_model: str | None = None
    """The deployment's model, if `model` is only a gateway's alias."""
    server_software: str | None = None
    """The inference server, if the response identifies it."""


class CacheMiss(Struct, frozen=True, kw_only=True, gc=False):
    cause: Cause
    missed_tokens: int | None = None
    changed_at: str | None = None
    warm_upstream: str | None = None
    detail: MissDetail | None = None
    """Selects a more specific fix."""
    changed_offset: int | None = None
    """In characters of the text of `changed_at`; the change begins at or after it."""
    change_kind: ChangeKind | None = None
    age_seconds: float | None = None
    """For `expired`, the time since the prefix was last sent."""


class AnalysisResult(Struct, frozen=True, kw_only=True, gc=False):
    outcome: Outcome | None = None
    cost_usd: float | None = None
    cost_source: CostSource | None = None
    miss: CacheMiss | None = None
    waste_usd: float | None = None
    waste_source: CostSource | None = None
    overcharge_usd: float | None = None
    """0 if the reported cost agrees with a known price."""
    has_cache_discount: bool | None = None
    """What the upstream's reported costs show. Set only on some hits."""
    long_ttl_gain_usd: float | None = None
    """What a one-hour TTL would have saved on this call, less its write premium."""


class AutofixInfo(Struct, frozen=True, kw_only=True, gc=False):
    group: AutofixGroup
    applied: tuple[Autofix, ...] = ()
    """What the request that was answered had in addition to the app's."""
    starts_conversation: bool = False


class CallSite(Struct, frozen=True, kw_only=True, gc=False):
    file_path: str
    line_number: int


class CallRecord(Struct, frozen=True, kw_only=True, gc=False):
    request: RequestInfo
    response: ResponseInfo
    analysis: AnalysisResult
    error_type: str | None
    error_status_code: int | None
    is_served: bool
    """The response began, and no error occurred."""
    retry_count: int
    duration_seconds: float
    first_chunk_seconds: float | None
    first_token_seconds: float | None
    end_time: float
    """Unix time."""
    autofix: AutofixInfo | None = None
    call_site: CallSite | None = None
    """Set only on a call with waste."""
