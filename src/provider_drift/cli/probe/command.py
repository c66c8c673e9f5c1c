"""Entry point of `provider-drift probe`."""

import argparse
import json
import logging
import sys
from contextlib import closing

from provider_drift._sanitize import sanitize_label
from provider_drift.cli.display import print_report, show_progress
from provider_drift.cli.environment import load_settings
from provider_drift.cli.errors import EXIT_ERROR, CommandError, print_error
from provider_drift.cli.probe.audit import ModelAudit, ModelError, ProbeResult
from provider_drift.cli.probe.budget import Budget, format_plan
from provider_drift.cli.probe.client import ProbeClient
from provider_drift.cli.probe.evaluation import EXIT_DRIFT, get_exit_status
from provider_drift.cli.probe.report import render_json, render_text
from provider_drift.cli.probe.request import RequestBuilder, read_prompt
from provider_drift.cli.probe.svg import check_writable, save_svg
from provider_drift.cli.probe.target import read_models, read_target
from provider_drift.cli.recording import record_calls


def run_probe(options: argparse.Namespace) -> int:
    # With OPENAI_LOG or ANTHROPIC_LOG, the client logs URLs and prompts.
    # The library's warnings name no probe option.
    logging.disable()
    try:
        return _run_probe(options)
    finally:
        logging.disable(logging.NOTSET)


def _run_probe(options: argparse.Namespace) -> int:
    budget = Budget(limit_usd=options.max_cost)
    results: list[ProbeResult] = []
    errors: list[str] = []
    try:
        results = [ProbeResult(builder=builder) for builder in _create_builders(options)]
        _audit_models(results, budget, errors)
    except CommandError as error:
        errors.append(str(error))
    except KeyboardInterrupt:
        errors.append("interrupted.")

    measured = [result for result in results if result.arms]
    if options.json:
        print(json.dumps(render_json(measured, errors, budget.spent_usd), indent=2))
    else:
        print_report(render_text(measured, []))
    for message in errors:
        print_error(message)
    if options.svg and measured:
        save_svg(render_text(measured, errors), options.svg, options.title)
    statuses = [get_exit_status(result.arms[0], options.min_hit_rate) for result in measured]
    return EXIT_DRIFT if EXIT_DRIFT in statuses else EXIT_ERROR if errors else max(statuses)


def _create_builders(options: argparse.Namespace) -> list[RequestBuilder]:
    target, models = read_target(options), read_models(options)
    settings = load_settings(upstream_header=options.upstream_header)
    prompt = read_prompt(options.prompt_file) if options.prompt_file else None
    if options.svg:
        check_writable(options.svg)
    return [
        RequestBuilder(model=model, target=target, options=options, settings=settings, custom_prompt=prompt)
        for model in models
    ]


def _audit_models(results: list[ProbeResult], budget: Budget, errors: list[str]) -> None:
    builders = [result.builder for result in results]
    target, options, settings = builders[0].target, builders[0].options, builders[0].settings
    client = ProbeClient(target, use_responses_api=options.responses, timeout_seconds=options.timeout)
    print(format_plan(builders), file=sys.stderr)
    with closing(client), show_progress(log_when_redirected=True) as report_progress:
        for result in results:
            with record_calls(
                export=False,  # the probe's calls would trigger the app's alerts
                upstream_header=settings.upstream_header,
                prices=settings.prices,
                cache_rules=settings.cache_rules,
            ) as recorder:
                audit = ModelAudit(result, client, recorder, budget, report_progress)
                try:
                    audit.run_arms()
                except ModelError as error:
                    prefix = f"{sanitize_label(result.builder.model)}: " if len(results) > 1 else ""
                    errors.append(f"{prefix}{error}")
