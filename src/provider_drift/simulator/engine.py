"""Routes calls, reads and writes the replicas' caches, and calculates costs."""

import random
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from .cache import BoundedDict, PrefixCache
from .errors import GatewayError
from .ground_truth import GroundTruth, GroundTruthTracker, select_hashes
from .prompt import Prompt, render_prompt, tokenize
from .request import Api, Request
from .routing import Router
from .upstream import Upstream


@dataclass(kw_only=True)
class Call:
    id: str
    request: Request
    upstream: Upstream
    creation_time: int
    output: list[str]
    is_truncated: bool
    result: GroundTruth | GatewayError = field(init=False)
    pending_prefill: Callable[[], object] | None = None

    def finish_prefill(self) -> None:
        """Wait until the first token is due, then write the cache. Later calls do nothing."""
        prefill, self.pending_prefill = self.pending_prefill, None
        if prefill:
            prefill()

    def wait_for_result(self) -> GroundTruth:
        self.finish_prefill()
        if isinstance(self.result, GatewayError):
            raise self.result
        return self.result


class Engine:
    def __init__(
        self,
        router: Router,
        *,
        seed: int,
        answer: str,
        clock: Callable[[], float],
        sleep: Callable[[float], object],
        log_size: int,
    ) -> None:
        self.lock = threading.Lock()
        self.injected_errors: deque[tuple[int, str, bool]] = deque()  # status, message, in_stream
        self.log = BoundedDict[str, GroundTruth](log_size)
        self.baselines = BoundedDict[str | None, Prompt](1000)
        self._router = router
        self._tracker = GroundTruthTracker(router.upstreams)
        self._caches = {
            upstream: [PrefixCache(upstream.lifetime) for _ in range(upstream.replicas)]
            for upstream in router.upstreams
        }
        # Separate generators keep each upstream's random sequence independent of the others' traffic.
        self._rng_by_upstream = {
            upstream: random.Random(f"{seed} {upstream.name}") for upstream in router.upstreams
        }
        self._output = tokenize(answer)
        self._clock = clock
        self._sleep = sleep

    def start_call(self, api: Api, request: Request, baseline_key: str | None) -> Call:
        """Determine the result before any response byte is sent, so that results follow arrival order."""
        prompt = render_prompt(request)
        creation_time = int(time.time())
        output = [] if api == "embeddings" else self._output[: request.output_limit_tokens]
        with self.lock:
            call = Call(
                id=f"gen-{creation_time}-{secrets.token_hex(10)}",
                request=request,
                upstream=self._router.select_upstream(request),
                creation_time=creation_time,
                output=output,
                is_truncated=output != self._output,
            )
            if self.injected_errors:
                status, message, in_stream = self.injected_errors.popleft()
                call.result = GatewayError(status, message, call.upstream.name)
                if not (in_stream and request.stream):
                    raise call.result
            elif api == "embeddings":
                call.result = result = self._record_call(call, len(prompt))
                call.pending_prefill = lambda: self._sleep(result.delay_seconds)
            else:
                self._read_cache(call, prompt, self.baselines.get(baseline_key))
        return call

    def _read_cache(self, call: Call, prompt: Prompt, baseline: Prompt | None) -> None:
        upstream = call.upstream
        uses_cache = upstream.caches and not upstream.lacks_marker(prompt)
        read_offsets = upstream.get_read_offsets(prompt) if uses_cache else ()
        write_offsets = upstream.get_write_offsets(prompt) if uses_cache else ()
        hashed = self._tracker.hash_request(upstream, call.request, prompt, baseline)
        replica_index = self._rng_by_upstream[upstream].randrange(upstream.replicas)
        cache, start_time = self._caches[upstream][replica_index], self._clock()
        read_tokens = cache.match_unexpired(select_hashes(hashed.cache_hashes, read_offsets), start_time)
        cause, readable_tokens = self._tracker.start_request(hashed, read_tokens, start_time)
        stored_tokens = max(write_offsets, default=0)
        result = self._record_call(
            call, len(prompt), replica_index, read_tokens, stored_tokens, readable_tokens, cause
        )

        def write_cache() -> None:
            self._sleep(result.delay_seconds)
            with self.lock:
                now, offsets = self._clock(), (read_tokens, *write_offsets)
                cache.set_all((hashed.cache_hashes[offset] for offset in offsets if offset), now)
                self._tracker.finish_request(hashed, read_tokens, now)
                self._router.bind_session(call.request, upstream)

        call.result, call.pending_prefill = result, write_cache

    def _record_call(
        self,
        call: Call,
        input_tokens: int,
        replica_index: int = 0,
        read_tokens: int = 0,
        stored_tokens: int = 0,
        readable_tokens: int = 0,
        cause: str | None = None,
    ) -> GroundTruth:
        upstream, prices = call.upstream, call.upstream.prices
        input_cost = prices.calculate_input_cost(input_tokens, read_tokens, stored_tokens)
        hit_cost = prices.calculate_input_cost(input_tokens, readable_tokens, stored_tokens)
        prefill_seconds = upstream.prefill_seconds * (input_tokens - read_tokens) / 1000
        jitter_factor = 1 + upstream.jitter * self._rng_by_upstream[upstream].uniform(-1, 1)
        result = GroundTruth(
            id=call.id,
            model=call.request.model,
            upstream=upstream.name,
            replica_index=replica_index,
            input_tokens=input_tokens,
            output_tokens=len(call.output),
            read_tokens=read_tokens,
            written_tokens=prices.count_written_tokens(read_tokens, stored_tokens),
            readable_tokens=readable_tokens,
            cause=cause,
            input_cost=input_cost,
            output_cost=len(call.output) * prices.output / 1e6,
            waste=input_cost - hit_cost if cause else 0.0,
            delay_seconds=(upstream.latency + prefill_seconds) * jitter_factor,
        )
        self.log.set_all([result.id], result)
        return result
