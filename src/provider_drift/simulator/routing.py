"""Selects the upstream for a call."""

import itertools
import random
from collections.abc import Sequence

from .cache import BoundedDict
from .errors import GatewayError
from .request import ProviderPreferences, Request
from .upstream import Upstream


class Router:
    def __init__(self, upstreams: Sequence[Upstream], seed: int, schedule: Sequence[str]) -> None:
        names = [upstream.name for upstream in upstreams]
        if not names or len(set(names)) < len(names):
            raise ValueError(f"upstreams must be non-empty and have unique names, got {names}")
        self.upstreams = upstreams
        if unknown_names := [name for name in schedule if not self._find_upstreams([name])]:
            raise ValueError(f"schedule contains unknown upstreams: {unknown_names}")
        self._schedule = itertools.cycle(self._find_upstreams(schedule))
        self._rng = random.Random(seed)
        self._sessions = BoundedDict[tuple[str, str | None], Upstream](10_000)

    def select_upstream(self, request: Request) -> Upstream:
        allowed = self._filter_upstreams(request.provider or ProviderPreferences())
        if len(allowed) == 1:
            return allowed[0]
        session_upstream = self._sessions.get((request.model, request.session_id))
        if session_upstream and session_upstream in allowed:
            return session_upstream
        scheduled = next(self._schedule, None)
        if scheduled and scheduled in allowed:
            return scheduled
        return self._rng.choices(allowed, [upstream.weight for upstream in allowed])[0]

    def bind_session(self, request: Request, upstream: Upstream) -> None:
        """Route later calls with this `session_id` to `upstream`, which served its last successful call."""
        if request.session_id:
            self._sessions.set_all([(request.model, request.session_id)], upstream)

    def _filter_upstreams(self, preferences: ProviderPreferences) -> Sequence[Upstream]:
        allowed = self._find_upstreams(preferences.only) if preferences.only else self.upstreams
        preferred = [upstream for upstream in self._find_upstreams(preferences.order) if upstream in allowed]
        if preferred or (preferences.order and not preferences.allow_fallbacks):
            allowed = preferred[:1]
        if not allowed:
            raise GatewayError(404, "No allowed providers are available for the selected model.")
        return allowed

    def _find_upstreams(self, names: Sequence[str]) -> list[Upstream]:
        return [upstream for name in names for upstream in self.upstreams if upstream.has_name(name)]
