import contextlib

import openai
import pytest

from provider_drift.simulator import Gateway, Upstream


class SimulatedApp:
    """A client and a gateway whose clock returns `now`, which tests set."""

    def __init__(self, upstreams, options):
        self.now = 0.0
        self.gateway = Gateway(upstreams, clock=lambda: self.now, **options).start()
        self.client = openai.OpenAI(base_url=self.gateway.base_url, api_key="key", max_retries=0, timeout=30)

    def send_question(self, system, question="Why?", **options):
        return self.send_messages(build_messages(system, question), **options)

    def send_messages(self, history, **options):
        response = self.client.chat.completions.create(messages=history, **{"model": "m", **options})
        ground_truth = self.gateway.get_ground_truth(response.id)
        assert response.usage.prompt_tokens_details.cached_tokens == ground_truth.read_tokens
        assert response.provider == ground_truth.upstream
        return ground_truth


def build_messages(system, question="Why?"):
    return [{"role": "system", "content": system}, {"role": "user", "content": question}]


@pytest.fixture
def start_app():
    with contextlib.ExitStack() as exit_stack:

        def start_app(*upstreams, **options):
            app = SimulatedApp(upstreams or [Upstream("Alder")], options)
            exit_stack.callback(app.gateway.close)
            exit_stack.callback(app.client.close)
            return app

        yield start_app
