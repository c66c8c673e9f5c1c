"""Combines workloads, faults and models into scenarios, and expands each scenario into steps."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from random import Random
from typing import NamedTuple

from provider_drift.simulator import Upstream, generate_text

from . import faults
from .faults import Mutation, RequestSpec
from .models import CLAUDE, GPT, UNLISTED, Model
from .request_bodies import build_chat_body, build_responses_body
from .workloads import WORKLOADS, Json, Turn

ACTIVE_SECONDS = 200
"""The approximate duration of a scenario without idle periods; shorter than every cache TTL."""


@dataclass(frozen=True, kw_only=True)
class Fault:
    name: str
    """Part of the random seed, as is the workload name: renaming changes the traffic."""
    causes: tuple[str, ...] = ()
    """The wasteful causes that the fault produces; empty for healthy traffic."""
    models: tuple[Model, ...] = (UNLISTED, CLAUDE, GPT)
    mutation_factories: tuple[Callable[[Random, Model], Mutation], ...] = ()
    """One is assigned to each app of the workload."""
    has_drift: bool = False
    replicas: int = 1
    idle_probability: float = 0.0
    burst_probability: float = 0.0
    size_factor: float = 1.0
    process_count: int = 1


HEALTHY = Fault(name="healthy")
FOUR_PROCESSES = Fault(name="four processes", process_count=4)
DRIFT = Fault(name="drift", causes=("upstream_changed",), has_drift=True)
EDITED_HISTORY = Fault(
    name="edited history", causes=("prefix_changed",), mutation_factories=(faults.truncate_history,)
)
COMMON_FAULTS = (
    HEALTHY,
    FOUR_PROCESSES,
    DRIFT,
    Fault(name="replicas", causes=("unexplained",), replicas=4),
    # OpenAI publishes no single cache TTL for GPT.
    Fault(name="expiry", causes=("expired",), models=(UNLISTED, CLAUDE), idle_probability=0.2),
    Fault(name="clock", causes=("prefix_changed",), mutation_factories=(faults.inject_timestamp,)),
    Fault(name="reordered tools", causes=("prefix_changed",), mutation_factories=(faults.reorder_tools,)),
    Fault(
        name="missing marker",
        causes=("marker_missing",),
        models=(CLAUDE,),
        mutation_factories=(faults.remove_markers,),
    ),
    Fault(name="bursts", causes=("concurrent",), burst_probability=0.15),
    Fault(name="changed setting", causes=("settings_changed",), mutation_factories=(faults.change_setting,)),
    Fault(name="too short", size_factor=0.1),
)
# The mixed workload is slow, so its scenarios combine several faults.
MIX_FAULTS = (
    HEALTHY,
    FOUR_PROCESSES,
    DRIFT,
    Fault(
        name="replicas, expiry and bursts",
        causes=("unexplained", "expired", "concurrent"),
        models=(UNLISTED, CLAUDE),
        replicas=2,
        idle_probability=0.015,
        burst_probability=0.03,
    ),
    Fault(
        name="a mistake in each app",
        causes=("prefix_changed", "settings_changed", "marker_missing"),
        models=(CLAUDE,),
        mutation_factories=(
            faults.inject_timestamp,
            faults.change_setting,
            faults.remove_markers,
            faults.truncate_history,
            faults.reorder_tools,
        ),
    ),
)
FAULTS_BY_WORKLOAD = {
    "support": COMMON_FAULTS,
    "retrieval": COMMON_FAULTS,
    "agent": (*COMMON_FAULTS, EDITED_HISTORY),
    "mix": MIX_FAULTS,
}


class Request(NamedTuple):
    body: Json
    baseline: Json | None


class Step(NamedTuple):
    pause_seconds: float
    process_index: int
    requests: list[Request]
    """Sent concurrently: no first token is sent before all have arrived."""


@dataclass(frozen=True, kw_only=True)
class Scenario:
    seed: int
    workload_name: str
    fault: Fault
    model: Model

    @property
    def name(self) -> str:
        return f"{self.workload_name}: {self.fault.name}"

    def build_upstreams(self) -> list[Upstream]:
        upstreams = self.model.upstreams
        selected = upstreams if self.fault.has_drift else [self._create_rng("upstream").choice(upstreams)]
        return [replace(upstream, replicas=self.fault.replicas) for upstream in selected]

    def generate_steps(self) -> Iterator[Step]:
        rng, fault = self._create_rng("steps"), self.fault
        specs = self._build_specs()
        for index, spec in enumerate(specs):
            is_idle = rng.random() < fault.idle_probability
            pause_seconds = (
                rng.uniform(330, 3000) if is_idle else rng.uniform(0, 2 * ACTIVE_SECONDS / len(specs))
            )
            # The first step is always a burst, because a cold cache makes it most wasteful.
            is_burst = fault.burst_probability and (index == 0 or rng.random() < fault.burst_probability)
            suffixes = [generate_text(30, rng) for _ in range(rng.randint(2, 5))] if is_burst else [None]
            stream = bool(is_burst) or rng.random() < 0.25
            requests = [self._build_request(spec, suffix, stream) for suffix in suffixes]
            yield Step(
                pause_seconds=pause_seconds,
                process_index=rng.randrange(fault.process_count),
                requests=requests,
            )

    def _build_specs(self) -> list[RequestSpec]:
        turns = list(WORKLOADS[self.workload_name](self._create_rng("text"), self.fault.size_factor))
        specs = [RequestSpec(turn=turn, settings={}, has_markers=self.model.needs_marker) for turn in turns]
        if not self.fault.mutation_factories:
            return specs
        # Sort by tool count, so that the last mutations are assigned to the agent apps.
        app_ids = dict.fromkeys(turn.app_id for turn in sorted(turns, key=lambda turn: len(turn.tools)))
        rng = self._create_rng("mistakes")
        mutations = {
            app_id: create_mutation(rng, self.model)
            for app_id, create_mutation in zip(app_ids, self.fault.mutation_factories, strict=False)
        }
        # Only a hit reveals an unlisted model's cache-read rate, so its first 20% of calls are healthy.
        onset_index = len(specs) // 5 if self.model is UNLISTED else 0
        return specs[:onset_index] + [mutations[spec.turn.app_id](spec) for spec in specs[onset_index:]]

    def _build_request(self, spec: RequestSpec, suffix: str | None, stream: bool) -> Request:
        def build_body(turn: Turn) -> Json:
            chat = build_chat_body(self.model.name, spec, turn)
            if suffix:
                chat["messages"] = [*chat["messages"], {"role": "user", "content": suffix}]
            uses_responses = self.workload_name == "retrieval" and not self.model.needs_marker
            return {**(build_responses_body(chat) if uses_responses else chat), "stream": stream}

        return Request(
            body=build_body(spec.turn), baseline=build_body(spec.baseline) if spec.baseline else None
        )

    def _create_rng(self, purpose: str) -> Random:
        return Random(f"{self.seed} {self.name} {purpose}")


def generate_scenarios(seed: int) -> Iterator[Scenario]:
    """Rotate the models, so that a fault gets a different model in each workload and for each `seed`."""
    for workload_index, (workload_name, workload_faults) in enumerate(FAULTS_BY_WORKLOAD.items()):
        for fault_index, fault in enumerate(workload_faults):
            model = fault.models[(seed + workload_index + fault_index) % len(fault.models)]
            yield Scenario(seed=seed, workload_name=workload_name, fault=fault, model=model)
