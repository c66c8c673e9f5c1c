"""`provider-drift demo`: reproduces the published experiment on the simulated gateway."""

from collections.abc import Iterator
from dataclasses import asdict

import openai
from rich.console import RenderableType
from rich.text import Text

import provider_drift
from provider_drift._analysis.advice import format_arguments
from provider_drift._gateways.registry import Arguments, build_pin_arguments
from provider_drift._reporting.formatting import format_count, format_percent, format_usd
from provider_drift.cli import display
from provider_drift.cli.environment import override_environment
from provider_drift.cli.errors import CommandError
from provider_drift.cli.recording import NO_SPAN_MESSAGE, Arm, CallRecorder, record_calls
from provider_drift.simulator import Gateway, Prices, Upstream, generate_text, published

# Most upstreams never hit, so the reported costs do not reveal their cache read price.
_LIST_PRICE = provider_drift.Price(**asdict(published.BEST_UPSTREAM.prices))
_CHAT_MODEL, _CHAT_TURN_COUNT = "anthropic/claude-sonnet-5", 12
_CHAT_UPSTREAMS = [
    Upstream(upstream.name, needs_marker=True, prices=Prices(cache_write=1.25))
    for upstream in published.UPSTREAMS[:4]
]


def run_demo() -> int:
    with (
        published.create_gateway() as gateway,
        _create_client(gateway.base_url) as client,
        record_calls(export=True, prices={published.MODEL: _LIST_PRICE}) as recorder,
        display.show_progress(log_when_redirected=False) as report_progress,
    ):

        def run_arm(name: str, routing: Arguments) -> Arm:
            arm = Arm(name=name, routing=routing, workload=name, planned_count=published.CALL_COUNT)
            for messages in published.build_conversations(name):
                _send_request(client, recorder, arm, {"model": published.MODEL, "messages": messages})
                report_progress(f"Simulated gateway, {display.format_progress(arm)}")
            return arm

        default = run_arm("default", {})
        routing = build_pin_arguments(
            default.summary.gateway, published.MODEL, default.summary.best_upstream or ""
        )
        pinned = run_arm("pinned", routing or {})
    chats = _run_chat("unchanged", autofix=False), _run_chat("autofix", autofix=True)
    display.print_report(_render_report(default, pinned, chats))
    return 0


def _run_chat(name: str, autofix: bool) -> Arm:
    """Send one growing conversation to a model that caches only with markers."""
    arm = Arm(name=name, routing={}, workload=name, planned_count=_CHAT_TURN_COUNT)
    messages = [{"role": "system", "content": generate_text(3000, "chat")}]
    with (
        Gateway(_CHAT_UPSTREAMS) as gateway,
        _create_client(gateway.base_url) as client,
        record_calls(export=False, autofix=autofix) as recorder,
    ):
        for index in range(_CHAT_TURN_COUNT):
            messages.append({"role": "user", "content": generate_text(100, f"question {index}")})
            _send_request(client, recorder, arm, {"model": _CHAT_MODEL, "messages": messages})
            messages.append({"role": "assistant", "content": generate_text(300, f"answer {index}")})
    return arm


def _create_client(base_url: str) -> openai.OpenAI:
    # The user's proxy cannot reach this loopback server, and OPENAI_* variables configure another URL.
    with override_environment("OPENAI_.*"):
        http_client = openai.DefaultHttpxClient(trust_env=False)
        return openai.OpenAI(base_url=base_url, api_key="unused", http_client=http_client)


def _send_request(client: openai.OpenAI, recorder: CallRecorder, arm: Arm, request: Arguments) -> None:
    with provider_drift.workload(arm.workload):
        list(client.chat.completions.create(stream=True, **request | arm.routing))
    if not (call := recorder.pop_call()):
        raise CommandError(NO_SPAN_MESSAGE)
    arm.add_call(call)


def _render_report(default: Arm, pinned: Arm, chats: tuple[Arm, Arm]) -> Iterator[RenderableType]:
    prefix_tokens, speedup = published.PREFIX_TOKENS, 1 / published.TIME_SCALE
    yield Text("Provider drift on a simulated gateway", "bold")
    yield Text(f"One prefix of about {prefix_tokens:,} tokens, sent {published.CALL_COUNT} times each way.")
    yield Text(f"Upstreams and prices are made up, and delays are {speedup:g} times shorter.")
    yield Text("The openai client is real, and instrument() measured every figure.")
    yield Text()
    yield from display.render_measurements([default, pinned])
    yield from display.render_causes(default, include_fixes=True)
    yield Text("Costs are the gateway's own. Waste is estimated from the model's made-up list price.")
    yield Text()
    before, after = format_usd(default.summary.cost_usd), format_usd(pinned.summary.cost_usd)
    yield Text(f"This argument took the cost from {before} to {after}:", "bold")
    yield Text(f"  {format_arguments(pinned.routing)}", "cyan")
    yield Text()
    yield Text("instrument(autofix=True) adds a session id and cache markers for you.", "bold")
    yield Text(f"One chat of {_CHAT_TURN_COUNT} turns, on a simulated model that caches only with markers:")
    for arm in chats:
        summary = arm.summary
        yield Text(
            f"  {arm.name:<9}  {format_count(len(summary.upstreams), 'upstream'):<11}  "
            f"{format_percent(summary.cached_share):>4} cached  {format_usd(summary.cost_usd)}"
        )
    yield Text()
    yield Text("Audit your own gateway:  provider-drift probe --base-url URL --model MODEL")
    yield Text("Measure your own app:    provider-drift run app.py")
