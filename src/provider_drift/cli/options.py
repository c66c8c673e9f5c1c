"""Parses and validates the command-line options."""

import argparse
import math
import re
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import NoReturn

from provider_drift._sanitize import sanitize_label
from provider_drift.cli.errors import EXIT_ERROR

_PROBE_DESCRIPTION = """Sends one long prefix many times, and reports the upstreams and the cache hits.
On drift it measures the gateway's sticky routing and a pin. It spends your money, up to --max-cost."""
_PROBE_EPILOG = """Exit status: 0 no drift; 1 more than one upstream in a default arm, or a hit rate below
--min-hit-rate; 2 inconclusive, an error, or with --min-hit-rate, over a tenth of the calls failed."""

_REPORT_DESCRIPTION = """Reads a period's spend, waste, cached share, upstreams and coverage from Prometheus,
and gives the fix for the largest items. It can compare two parts of the period, or two versions."""
_REPORT_EPILOG = """A TIME is a duration before now (7d, 36h, 90min), yesterday, today, or ISO 8601, which
is local time unless it has an offset. Credentials come from PROMETHEUS_BEARER_TOKEN, or from
PROMETHEUS_USERNAME and PROMETHEUS_PASSWORD. Exit status: 0 a report; 2 an error, or no calls."""
_RUN_EPILOG = (
    "--explain also prints the prompt text that changed between calls. "
    "--autofix adds session IDs and cache markers to the program's requests."
)


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        message = re.sub(r"'[^']*/[^']*'", "[hidden]", message)  # a misplaced URL can contain a key
        self.exit(EXIT_ERROR, f"provider-drift: {sanitize_label(message)}. See `{self.prog} --help`.\n")


def parse_options(arguments: list[str]) -> argparse.Namespace:
    parser = _ArgumentParser(
        prog="provider-drift",
        description="Finds out who serves your LLM calls, what is cached, and why it misses.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {version('provider-drift')}")
    commands = parser.add_subparsers(dest="command", title="commands")
    for name, summary, usage, epilog in (
        ("demo", "see drift and its fix on a simulated gateway, with no key", None, None),
        (
            "run",
            "run your Python program unchanged, and print a summary of its calls to standard error",
            "provider-drift run [--explain] [--autofix] (SCRIPT | -m MODULE) [ARGUMENT ...]",
            _RUN_EPILOG,
        ),
    ):
        commands.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.", usage=usage, epilog=epilog
        )
    _add_probe_options(
        commands.add_parser(
            "probe",
            help="audit a gateway, and measure the fix",
            usage="provider-drift probe --base-url URL --model MODEL [OPTION ...]",
            description=_PROBE_DESCRIPTION,
            epilog=_PROBE_EPILOG,
            allow_abbrev=False,
        )
    )
    _add_report_options(
        commands.add_parser(
            "report",
            help="total a period's spend and waste from Prometheus, or compare two deploys",
            usage="provider-drift report --prometheus-url URL [--since TIME] [OPTION ...]",
            description=_REPORT_DESCRIPTION,
            epilog=_REPORT_EPILOG,
            allow_abbrev=False,
        )
    )
    options, unknown_arguments = parser.parse_known_args(arguments)
    if unknown_arguments:
        # Echo only the option's name: its value could be an API key.
        flag = re.match(r"--[\w-]+|-\w", unknown_arguments[0])
        commands.choices.get(options.command, parser).error(
            f"unknown option {flag[0]}" if flag else "unexpected positional argument; check the quoting"
        )
    if not options.command:
        parser.print_help()
        parser.exit(EXIT_ERROR)
    return options


def _add_probe_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("gateway").add_argument
    add("--base-url", metavar="URL", help="default: GW_BASE, then OPENAI_BASE_URL")
    add("--model", action="append", default=[], help="may be repeated; default: GW_MODEL")
    add("--api-key", metavar="KEY", help="default: GW_KEY or OPENAI_API_KEY, each only for its own URL")
    add("--upstream-header", metavar="NAME", help="the header in which your proxy names the upstream")

    requests = parser.add_argument_group("requests")
    add = requests.add_mutually_exclusive_group().add_argument
    add("--responses", action="store_true", help="use the Responses API, not chat completions")
    add("--messages", action="store_true", help="use Anthropic's Messages API, not chat completions")
    add = requests.add_argument
    add("--header", "-H", action="append", default=[], metavar="'NAME: VALUE'", help="may be repeated")
    add("--extra-body", metavar="JSON", help="an object to merge into each request")
    add("--prompt-file", type=_parse_path, metavar="FILE", help="your own prefix, as UTF-8 text")
    prefix_tokens, output_tokens = _build_count_parser(1_000_000), _build_count_parser(100_000)
    add("--prefix-tokens", type=prefix_tokens, default=8000, metavar="N", help="prefix size; default: 8000")
    add("--max-tokens", type=output_tokens, default=32, metavar="N", help="output token limit; default: 32")
    add(
        "--marker",
        action=argparse.BooleanOptionalAction,
        help="put a cache marker on the prefix; default: where the model needs it",
    )
    add("--no-stream", action="store_true", help="for a server whose streams have no usage")
    add("--timeout", type=_parse_seconds, default=60, metavar="SECONDS", help="per call; default: 60")

    add = parser.add_argument_group("audit").add_argument
    add("--calls", type=_build_count_parser(1000), default=20, metavar="N", help="per arm; default: 20")
    add("--max-cost", type=_parse_usd, default=1, metavar="USD", help="of known cost; default: 1")
    add("--no-compare", action="store_true", help="skip the sticky and the pinned arm")
    add("--idle", type=_parse_seconds, metavar="SECONDS", help="check for cache expiry after this delay")
    add("--min-hit-rate", type=_parse_rate, metavar="RATE", help="exit with 1 below this; 0.8 or 80%%")

    add = parser.add_argument_group("report").add_argument
    add("--json", action="store_true", help="print only JSON on standard output")
    add("--svg", type=_parse_path, metavar="FILE", help="also save the report as an SVG image")
    add("--title", default="provider-drift probe", metavar="TEXT", help="the image's title")


def _add_report_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("server").add_argument
    add("--prometheus-url", metavar="URL", help="default: PROMETHEUS_URL")
    add("--timeout", type=_parse_seconds, default=120, metavar="SECONDS", help="per query; default: 120")

    add = parser.add_argument_group("calls").add_argument
    add("--since", default="24h", metavar="TIME", help="the start of the period; default: 24h")
    add("--until", default="now", metavar="TIME", help="its end; default: now")
    add("--job", type=str.strip, help="only this job, which is the app's service.name")
    add("--model", type=str.strip, help="only this requested model")
    add(
        "--by",
        default="model",
        metavar="NAME",
        help="model (the default), job, workload, upstream, cause, version, or one of your metric_labels",
    )

    add = parser.add_argument_group("comparison").add_mutually_exclusive_group().add_argument
    add("--compare-at", metavar="TIME", help="compare the calls before and after this time")
    add("--compare-versions", nargs=2, type=str.strip, metavar=("OLD", "NEW"), help="of service.version")

    add = parser.add_argument_group("format").add_mutually_exclusive_group().add_argument
    add("--json", action="store_true", help="print JSON, with every row")
    add("--markdown", action="store_true", help="print Markdown, for a ticket")


def _parse_float(text: str) -> float:
    """Return NaN, which fails every range check, if `text` is not a number."""
    try:
        return float(text)
    except ValueError:
        return math.nan


def _build_count_parser(maximum: int) -> Callable[[str], int]:
    def parse_count(text: str) -> int:
        if not (1 <= (number := _parse_float(text)) <= maximum and number.is_integer()):
            raise argparse.ArgumentTypeError(f"must be an integer from 1 to {maximum}")
        return int(number)

    return parse_count


def _parse_seconds(text: str) -> float:
    if not 0 < (number := _parse_float(text.strip().lower().removesuffix("s"))) <= 86_400:
        raise argparse.ArgumentTypeError("must be a number of seconds above 0, at most 86400")
    return number


def _parse_usd(text: str) -> float:
    if not 0 < (number := _parse_float(text.strip().removeprefix("$"))) < math.inf:
        raise argparse.ArgumentTypeError("must be an amount of USD above 0, such as 0.50")
    return number


def _parse_rate(text: str) -> float:
    text = text.strip()
    if not 0 <= (number := _parse_float(text[:-1]) / 100 if text.endswith("%") else _parse_float(text)) <= 1:
        raise argparse.ArgumentTypeError("must be from 0 to 1, such as 0.8, or a percentage, such as 80%")
    return number


def _parse_path(text: str) -> Path:
    try:
        return Path(text).expanduser()
    except RuntimeError:  # no such user, so the tilde is part of the name
        return Path(text)
