"""A simulation of the published experiment: one 8K-token prefix, sent 20 times.

On a new gateway, default routing gives 9 upstreams and 4 hits. The upstreams are fictional. Their prices
and delays approximate the published figures, and the hits follow from their caches and the seed.
"""

from typing import Any

from .gateway import Gateway
from .text import generate_text
from .upstream import Prices, Upstream

MODEL = "deepseek/deepseek-v4-flash"
CALL_COUNT = 20
PREFIX_TOKENS = 8000
SEED = 58271  # reproduces the published run, and routes a session to BEST_UPSTREAM before or after it
TIME_SCALE = 0.05  # 20 times as fast as the published run


def _build_upstream(
    name: str, price: float, latency: float, prefill_seconds: float, **options: Any
) -> Upstream:
    prices = Prices(input=price, output=price * 3, cache_read=price / 5)
    return Upstream(
        name, prices=prices, latency=latency, prefill_seconds=prefill_seconds, jitter=0.08, **options
    )


BEST_UPSTREAM = _build_upstream("Alder", 0.066, 1.05, 0.09)
UPSTREAMS = (
    BEST_UPSTREAM,
    _build_upstream("Birch Cloud", 0.082, 1.2, 0.14, block_tokens=128),
    _build_upstream("Cedar AI", 0.070, 1.4, 0.20, replicas=4),
    _build_upstream("Dogwood", 0.066, 1.9, 0.30, caches=False),
    _build_upstream("Elm Compute", 0.078, 1.1, 0.12, replicas=6, block_tokens=256),
    _build_upstream("Fir Labs", 0.088, 1.3, 0.16, block_tokens=32),
    _build_upstream("Ginkgo", 0.072, 1.6, 0.25, replicas=8),
    _build_upstream("Hazel Inference", 0.074, 1.5, 0.22, caches=False),
    _build_upstream("Ironwood", 0.080, 1.2, 0.18, replicas=3, block_tokens=128),
)


def create_gateway(**options: Any) -> Gateway:
    """Create the experiment's gateway. `options` are keyword arguments of `Gateway`."""
    return Gateway(UPSTREAMS, **{"seed": SEED, "time_scale": TIME_SCALE, **options})


def build_conversations(arm: str = "default") -> list[list[Any]]:
    """Return the `messages` of each call. Each `arm` has a distinct prefix, so its first call is cold."""
    system = {"role": "system", "content": generate_text(PREFIX_TOKENS, arm)}
    questions = (generate_text(12, f"{arm} {index}") for index in range(CALL_COUNT))
    return [[system, {"role": "user", "content": question}] for question in questions]
