"""Workers that share a history store, as analyzers in one process or as instrumented subprocesses."""

import itertools
import json
import os
import subprocess
import sys

from provider_drift._analysis.analyzer import CacheAnalyzer
from provider_drift._formats.openai.prompt import parse_prompt
from provider_drift._records import ResponseInfo, Usage
from tests.support.analysis import REQUEST
from tests.support.scripts import PROJECT_ROOT

INPUT_USD, READ_USD, OUTPUT_USD = 2e-6, 0.2e-6, 8e-6
_output_counts = itertools.cycle((5, 90, 400, 33))


class Worker:
    """An analyzer with its own memory. Each method returns when the store has answered."""

    def __init__(self, store, history_bytes=32_000_000):
        self.analyzer = CacheAnalyzer({}, {}, history_bytes, store)

    def start_call(self, messages, now, credential=b"key", request=REQUEST, **body):
        prompt = parse_prompt("chat", {"messages": messages, **body})
        in_flight = self.analyzer.start_request(request, credential, prompt, now)
        assert self.analyzer.flush_history(10)
        return in_flight

    def finish_call(self, in_flight, now, upstream="A", cached_tokens=0, is_served=True):
        input_tokens, output_tokens = in_flight.fingerprint.size_bytes // 5, next(_output_counts)
        usage = Usage(input_tokens=input_tokens, output_tokens=output_tokens, cache_read_tokens=cached_tokens)
        cached_tokens = cached_tokens or 0
        cost_usd = (
            (input_tokens - cached_tokens) * INPUT_USD + cached_tokens * READ_USD + output_tokens * OUTPUT_USD
        )
        response = ResponseInfo(upstream=upstream, is_complete=True, usage=usage, cost_usd=cost_usd)
        result = self.analyzer.finish_request(REQUEST, response, in_flight, is_served, now)
        assert self.analyzer.flush_history(10)
        return result

    def send_call(self, messages, now, upstream="A", cached_tokens=0, **options):
        return self.finish_call(self.start_call(messages, now, **options), now, upstream, cached_tokens)

    def get_cause(self, *arguments, **options):
        miss = self.send_call(*arguments, **options).miss
        return miss and miss.cause


class WorkerProcess:
    """A subprocess that calls `instrument()` and makes each call with the real client."""

    def __init__(self, **variables):
        self.process = subprocess.Popen(
            [sys.executable, "-m", "tests.history.worker"],
            cwd=PROJECT_ROOT,
            env={name: value for name, value in (os.environ | variables).items() if value is not None},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def get_cause(self, seed, upstream, action="call"):
        print(json.dumps([action, seed, upstream]), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def stop(self):
        """Return the lines of stderr after a normal exit."""
        _, stderr = self.process.communicate(timeout=60)
        assert self.process.returncode == 0, stderr
        return stderr.splitlines()
