"""A real LiteLLM proxy on loopback, in front of simulated deployments."""

import contextlib
import tempfile
from pathlib import Path
from typing import NamedTuple

import yaml

from provider_drift import Price
from tests.cli.server import SSE_HEADERS, MockResponse, MockServer, build_json
from tests.support import payloads
from tests.support.processes import (
    get_json,
    require_executable,
    reserve_address,
    start_process,
    wait_until_passes,
)

LISTED_MODEL, CUSTOM_MODEL = "listed-alias", "custom-alias"
API_KEY = "sk-0123456789-test-only"
CUSTOM_PRICE = Price(input=2, output=8, cache_read=0.2)
DEPLOYMENT_COUNT = 3
# The proxy otherwise downloads these files at start-up.
_LOCAL_FILES = (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
)
_OFFLINE_VARIABLES = {f"LITELLM_LOCAL_{name}": "True" for name in _LOCAL_FILES} | {
    "LITELLM_OFFLINE_MODE": "true",
    "LITELLM_TELEMETRY_DISABLED": "true",
    "LITELLM_MODE": "PRODUCTION",  # does not load a .env file
    "AWS_EC2_METADATA_DISABLED": "true",
    "HF_HUB_OFFLINE": "1",
}


class Proxy(NamedTuple):
    base_url: str
    deployments: list[MockServer]


def create_deployment():
    """Create a server that caches system prompts. Like a provider, it reports no cost and no upstream."""
    cached_prompts = set()

    def handle_request(request):
        prefix, *_, question = (message["content"] for message in request.body["messages"])
        prefix_tokens = len(prefix) // 4
        cached_tokens = prefix_tokens // 128 * 128 if prefix in cached_prompts else 0
        cached_prompts.add(prefix)
        usage = payloads.build_usage(prefix_tokens + len(question), cached_tokens)
        model = request.body["model"]
        if not request.body.get("stream"):
            return build_json(payloads.build_completion(model=model, usage=usage))
        events = [event | {"model": model} for event in payloads.build_events(usage=usage)]
        return MockResponse(chunks=payloads.encode_events(events), headers=SSE_HEADERS)

    return MockServer(handle_request)


def build_config(deployments):
    parameters_by_alias = {
        LISTED_MODEL: {"model": "openai/gpt-4o"},
        CUSTOM_MODEL: {
            "model": "openai/heron-1",
            "input_cost_per_token": CUSTOM_PRICE.input / 1e6,
            "output_cost_per_token": CUSTOM_PRICE.output / 1e6,
            "cache_read_input_token_cost": CUSTOM_PRICE.cache_read / 1e6,
        },
    }
    return {
        # Without `model_info.id`, each deployment's ID is a hash.
        "model_list": [
            {
                "model_name": alias,
                "litellm_params": parameters | {"api_base": server.base_url, "api_key": "unused"},
            }
            for alias, parameters in parameters_by_alias.items()
            for server in deployments
        ],
        "router_settings": {"optional_pre_call_checks": ["session_affinity"]},
        "general_settings": {"master_key": API_KEY},
    }


@contextlib.contextmanager
def start_litellm():
    executable, address = require_executable("litellm"), reserve_address()
    host, port = address.split(":")
    with contextlib.ExitStack() as exit_stack:
        deployments = [
            exit_stack.enter_context(contextlib.closing(create_deployment())) for _ in range(DEPLOYMENT_COUNT)
        ]
        directory = exit_stack.enter_context(tempfile.TemporaryDirectory())
        config_path = Path(directory, "config.yaml")
        config_path.write_text(yaml.safe_dump(build_config(deployments)))
        # `env -i` withholds the shell's credentials, license key and database URL.
        variables = (f"{name}={value}" for name, value in (_OFFLINE_VARIABLES | {"HOME": directory}).items())
        command = (executable, "--config", config_path, "--host", host, "--port", port)
        exit_stack.enter_context(start_process("env", "-i", *variables, *command))
        wait_until_passes(lambda: get_json(f"http://{address}/health/liveliness"), timeout_seconds=180)
        yield Proxy(base_url=f"http://{address}/v1", deployments=deployments)
