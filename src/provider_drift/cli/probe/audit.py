"""Runs one model's arms and the `--idle` check."""

import itertools
import secrets
import time
from dataclasses import dataclass, field, replace

import provider_drift
from provider_drift._gateways.hints import SESSION_PLACEHOLDER, Arguments, SessionHint
from provider_drift._gateways.registry import build_pin_arguments
from provider_drift.cli.display import ProgressCallback, format_progress
from provider_drift.cli.errors import CommandError
from provider_drift.cli.probe.budget import Budget, estimate_cold_call_cost
from provider_drift.cli.probe.client import ProbeClient
from provider_drift.cli.probe.evaluation import select_best_arm
from provider_drift.cli.probe.failures import Failure, InBandError, InvalidResponseError, classify_error
from provider_drift.cli.probe.redaction import Redactor
from provider_drift.cli.probe.request import PREFIX_FEATURES, RequestBuilder
from provider_drift.cli.recording import COLD_STATES, NO_SPAN_MESSAGE, Arm, CallRecorder, MeasuredCall

_MAX_INITIAL_FAILURES, _MAX_CONSECUTIVE_FAILURES = 3, 5
_MAX_RETRY_AFTER_SECONDS = 10


class ModelError(CommandError):
    """Aborts the audit of one model. The remaining models are still probed."""


@dataclass(frozen=True, kw_only=True)
class IdleResult:
    """The field names are the JSON keys of `idle`."""

    arm: str
    seconds: float
    survived: bool | None = None
    upstream: str | None = None


@dataclass(kw_only=True)
class ProbeResult:
    """One model's measurements. Updated after each call, so an aborted audit can be reported."""

    builder: RequestBuilder
    arms_by_name: dict[str, Arm] = field(default_factory=dict)
    last_error_by_arm: dict[str, str] = field(default_factory=dict)
    idle: IdleResult | None = None
    session_hint: SessionHint | None = None

    @property
    def arms(self) -> list[Arm]:
        return [arm for arm in self.arms_by_name.values() if arm.success_count]

    def get_recommended_arguments(self, arm: Arm) -> Arguments:
        """Replace the session ID of `arm.routing`: if copied, it would route all users to one upstream."""
        hint = self.session_hint
        return hint.build_arguments(SESSION_PLACEHOLDER) if hint and arm.name == "sticky" else arm.routing


class ModelAudit:
    def __init__(
        self,
        result: ProbeResult,
        client: ProbeClient,
        recorder: CallRecorder,
        budget: Budget,
        report_progress: ProgressCallback,
    ) -> None:
        self._result, self._builder, self._options = result, result.builder, result.builder.options
        self._client, self._recorder, self._budget = client, recorder, budget
        self._report_progress = report_progress
        self._prefix_by_arm: dict[str, str] = {}
        self._estimated_cost_usd = estimate_cold_call_cost(self._builder) or 0.0
        self._max_call_cost_usd = 0.0

    def run_arms(self) -> None:
        if failure := self._run_arm("default", {}):
            raise (CommandError if failure.scope == "gateway" else ModelError)(failure.message)
        summary = self._result.arms_by_name["default"].summary
        if len(summary.upstreams) > 1 and not self._options.no_compare:
            upstream = summary.best_upstream or next(iter(summary.upstreams))
            if summary.gateway and (hint := self._builder.find_hint(SessionHint, summary.gateway)):
                self._result.session_hint = hint
                self._run_arm("sticky", hint.build_arguments(f"session-{secrets.token_hex(4)}"))
            if routing := build_pin_arguments(summary.gateway, self._builder.model, upstream):
                self._run_arm("pinned", routing)
        if self._options.idle:
            self._check_idle_expiry()

    def _run_arm(self, name: str, routing: Arguments) -> Failure | None:
        """Send the arm's calls. Return the failure that aborted it or left it with no successful call."""
        workload, call, failure = self._send_first_call(name, routing)
        arm = Arm(name=name, routing=routing, workload=workload, planned_count=self._options.calls)
        self._result.arms_by_name[name] = arm
        consecutive_failures = 0
        while True:
            arm.add_call(call)
            if arm.success_count:
                self._report_progress(format_progress(arm))
            consecutive_failures = consecutive_failures + 1 if failure else 0
            if failure:
                self._result.last_error_by_arm[name] = failure.message
                if _should_abort(failure, consecutive_failures, arm):
                    return failure
                # One upstream can reject a feature that others accept, but the prefix must not change.
                feature = self._builder.find_rejected_feature(failure.server_message)
                if feature and feature not in PREFIX_FEATURES:
                    self._builder.rejected_features |= {feature}
            if arm.is_complete:
                return None
            time.sleep(failure.retry_after_seconds if failure else 0)
            call, failure = self._send_call(workload, name, len(arm.calls) + 1, routing)

    def _send_first_call(self, name: str, routing: Arguments) -> tuple[str, MeasuredCall, Failure | None]:
        """Retry without each feature that the server rejects. Return the last attempt and its workload."""
        builder, attempt_numbers = self._builder, itertools.count(1)
        confirmed_features = builder.rejected_features
        fallbacks = builder.list_fallbacks() if name == "default" else []
        unattributed_failure: Failure | None = None
        while True:
            # A new workload and prefix exclude a rejected attempt from the arm's summary.
            workload, self._prefix_by_arm[name] = f"{name} {next(attempt_numbers)}", builder.generate_prefix()
            call, failure = self._send_call(workload, name, 1, routing)
            if not failure or failure.scope != "request":
                return workload, call, failure
            if feature := builder.find_rejected_feature(failure.server_message):
                confirmed_features |= {feature}
                builder.rejected_features |= {feature}
            elif fallbacks:
                unattributed_failure = unattributed_failure or failure
                builder.rejected_features = confirmed_features | fallbacks.pop(0)
            else:
                return workload, call, unattributed_failure or failure

    def _send_call(
        self, workload: str, arm_name: str, call_number: int, routing: Arguments
    ) -> tuple[MeasuredCall, Failure | None]:
        self._budget.check_limit(self._max_call_cost_usd or self._estimated_cost_usd)
        arguments = self._builder.build_arguments(self._prefix_by_arm[arm_name], call_number, routing)
        error: Exception | None = None
        has_text = False
        try:
            with provider_drift.workload(workload):
                has_text = self._client.send_request(arguments)
        except Exception as client_error:  # a malformed response can raise any exception type
            error = client_error
        call = self._recorder.pop_call()
        if call and not error:
            if call.error:
                error = InBandError(call.error)
            elif not (call.outcome or has_text):
                error = InvalidResponseError()
        redactor = Redactor(
            target=self._builder.target,
            prefix=self._prefix_by_arm[arm_name],
            is_custom_prefix=self._builder.custom_prompt is not None,
        )
        failure = (
            classify_error(error, redactor, arguments["model"], self._options.timeout) if error else None
        )
        if not call:
            raise CommandError(failure.message if failure else NO_SPAN_MESSAGE)
        self._budget.add_cost(call.cost_usd)
        self._max_call_cost_usd = max(self._max_call_cost_usd, call.cost_usd or 0)
        if failure:
            return replace(call, error=call.error or type(error).__name__), failure
        return replace(call, empty=not has_text), None

    def _check_idle_expiry(self) -> None:
        arms, seconds = self._result.arms, self._options.idle
        arm = select_best_arm(arms) or arms[0]
        warm_upstreams = {call.upstream for call in arm.calls if call.state == "hit"}
        if not warm_upstreams:
            self._result.idle = IdleResult(arm=arm.name, seconds=seconds)
            return
        if arm is not arms[-1]:  # refresh the cache entry, which was idle during the later arms
            self._send_call("idle", arm.name, arm.planned_count + 1, arm.routing)
        self._report_progress(f"waiting {seconds:g} s")
        time.sleep(seconds)
        call, _ = self._send_call("idle", arm.name, arm.planned_count + 2, arm.routing)
        expired = call.state in COLD_STATES and call.upstream in warm_upstreams
        survived = True if call.state == "hit" else False if expired else None
        self._result.idle = IdleResult(
            arm=arm.name, seconds=seconds, survived=survived, upstream=call.upstream
        )


def _should_abort(failure: Failure, consecutive_failures: int, arm: Arm) -> bool:
    if failure.retry_after_seconds > _MAX_RETRY_AFTER_SECONDS:
        return not (arm.success_count and arm.is_complete)
    if arm.success_count:
        return consecutive_failures >= _MAX_CONSECUTIVE_FAILURES
    return failure.scope != "transient" or consecutive_failures >= _MAX_INITIAL_FAILURES or arm.is_complete
