"""OpenTelemetry middleware for LLM clients: who served each call, what was cached, and why it missed."""

lazy from provider_drift._analysis.rules import CacheRule
lazy from provider_drift._api import flush, instrument, summary, uninstrument, workload
lazy from provider_drift._instrumentor import ProviderDriftInstrumentor
lazy from provider_drift._pricing.price import Price

__all__ = [
    "CacheRule",
    "Price",
    "ProviderDriftInstrumentor",
    "flush",
    "instrument",
    "summary",
    "uninstrument",
    "workload",
]
