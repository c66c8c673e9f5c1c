"""The public interface of the simulated gateway."""

import functools
import secrets
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Self

import msgspec

from .engine import Engine
from .ground_truth import GroundTruth
from .prompt import render_prompt
from .request import Request
from .routing import Router
from .server import BASE_PATH, BASELINE_HEADER, Server
from .upstream import Upstream


class Gateway:
    """Serves from `start()` to `close()`, or inside a `with` block.

    Routing precedence: `provider.only` or `provider.order`, the upstream bound to `session_id`, the next
    entry of `schedule` (which repeats), a random choice seeded with `seed`.

    Any key and model are accepted unless `api_key` or `models` is given. `answer` is every call's output.
    `clock` returns seconds for cache expiry. `sleep` receives the time to first token times `time_scale`.
    """

    def __init__(
        self,
        upstreams: Sequence[Upstream] = (Upstream("Alder"),),
        *,
        seed: int = 0,
        schedule: Sequence[str] = (),
        api_key: str | None = None,
        models: Collection[str] = (),
        answer: str = "This answer comes from a simulated gateway.",
        clock: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], object] = time.sleep,
        time_scale: float = 1.0,
        log_size: int = 10_000,
        host: str = "127.0.0.1",
        port: int = 0,
    ) -> None:
        if time_scale < 0:
            raise ValueError(f"time_scale must not be negative, got {time_scale}")
        self.upstreams = tuple(upstreams)
        self._engine = Engine(
            Router(self.upstreams, seed, schedule),
            seed=seed,
            answer=answer,
            clock=clock,
            sleep=lambda delay_seconds: sleep(delay_seconds * time_scale),
            log_size=log_size,
        )
        self._create_server = functools.partial(Server, (host, port), self._engine, api_key, models)
        self._server: Server | None = None

    def start(self) -> Self:
        self._server = self._server or self._create_server()
        return self

    def close(self) -> None:
        if self._server:
            self._server.stop()
            self._server = None

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def base_url(self) -> str:
        if not self._server:
            raise RuntimeError("the gateway is not running: use it in a with block, or call start()")
        return f"http://{self._server.host}:{self._server.port}{BASE_PATH}"

    @property
    def anthropic_base_url(self) -> str:
        """Return the base URL for the `anthropic` client, which appends `/v1/messages`."""
        return self.base_url.removesuffix("/v1")

    @property
    def log(self) -> list[GroundTruth]:
        """Return the ground truth of the latest `log_size` successful calls, oldest first."""
        with self._engine.lock:
            return list(self._engine.log.values())

    def get_ground_truth(self, response_id: str) -> GroundTruth:
        return self._engine.log[response_id]

    def fail_next(
        self,
        status: int = 502,
        *,
        times: int = 1,
        message: str = "Provider returned error",
        in_stream: bool = False,
    ) -> None:
        """Fail the next `times` calls with `status`. With `in_stream`, a stream fails after HTTP 200."""
        self._engine.injected_errors.extend([(status, message, in_stream)] * times)

    def register_baseline(self, request: Mapping[str, Any]) -> dict[str, str]:
        """Register a call's `request` as it would be without a prefix change, and return the call's headers.

        The gateway cannot infer that a timestamp or a tool order is unintended, so only a call with
        these headers can have the ground-truth cause `prefix_changed`.
        """
        key = secrets.token_hex(8)
        prompt = render_prompt(msgspec.convert(request, Request))
        with self._engine.lock:
            self._engine.baselines.set_all([key], prompt)
        return {BASELINE_HEADER: key}
