"""The models and their simulated upstreams. Listed models use their published cache rules and prices."""

from dataclasses import dataclass

from provider_drift.simulator import Prices, Upstream


@dataclass(frozen=True, kw_only=True)
class Model:
    name: str
    upstreams: tuple[Upstream, ...]
    cache_key_settings: tuple[str, ...]
    """The request fields that are part of the cache key in this model family."""

    @property
    def needs_marker(self) -> bool:
        return self.upstreams[0].needs_marker


CLAUDE = Model(
    name="anthropic/claude-sonnet-4.5",
    upstreams=tuple(
        Upstream(name, needs_marker=True, prices=Prices(input=3, output=15, cache_read=0.3, cache_write=3.75))
        for name in ("Anthropic", "Amazon Bedrock", "Google")
    ),
    cache_key_settings=("reasoning_effort", "tool_choice"),
)
GPT = Model(
    name="openai/gpt-5-mini",
    upstreams=tuple(
        Upstream(name, block_tokens=128, lifetime=600, prices=Prices(input=0.25, output=2, cache_read=0.025))
        for name in ("OpenAI", "Azure")
    ),
    cache_key_settings=("reasoning_effort", "response_format"),
)
UNLISTED = Model(
    name="example/larch-70b",
    upstreams=(
        Upstream("Alder", block_tokens=64, prices=Prices(input=0.4, output=1.6, cache_read=0.04)),
        Upstream("Birch Cloud", block_tokens=16, prices=Prices(input=0.55, output=1.9, cache_read=0.11)),
        Upstream("Cedar AI", block_tokens=256, prices=Prices(input=0.3, output=1.2, cache_read=0.075)),
        Upstream(
            "Dogwood",
            block_tokens=128,
            prices=Prices(input=0.6, output=2.4, cache_read=0.06, cache_write=0.75),
        ),
    ),
    cache_key_settings=("reasoning_effort", "response_format", "tool_choice"),
)
