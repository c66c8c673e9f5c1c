"""llama.cpp servers and two load balancers for them."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .processes import HOST, create_temporary_directory, find_free_address, find_program, get_port, run_server

# Only `llama_servers` requires the optional gguf package.
lazy from .model import CONTEXT_TOKENS, write_model

MODEL = "tiny-random"
UPSTREAM_HEADER = "X-Upstream"
MAX_OUTPUT_TOKENS = 16

_EXAMPLE_DIRECTORY = Path(__file__).resolve().parent


@dataclass(frozen=True)
class Endpoint:
    base_url: str
    servers: Sequence[str]
    """The `host:port` of each backend llama.cpp server."""
    headers: dict[str, str] = field(default_factory=dict)
    """Headers that every request must include."""
    model: str = MODEL


@contextlib.contextmanager
def llama_servers(count: int = 3) -> Iterator[list[str]]:
    """Start `count` servers with empty caches, and yield their `host:port` addresses."""
    program = find_program("llama-server")

    with create_temporary_directory() as directory, contextlib.ExitStack() as exit_stack:
        model = directory / f"{MODEL}.gguf"
        write_model(model)
        addresses = []
        for _ in range(count):
            address = find_free_address()
            options = {
                "--model": model,
                "--alias": MODEL,
                "--host": HOST,
                "--port": get_port(address),
                "--ctx-size": CONTEXT_TOKENS,
                "--parallel": 1,
                "--threads": 1,
                # The model never emits an end-of-sequence token.
                "--n-predict": MAX_OUTPUT_TOKENS,
            }
            command = [
                program,
                "--offline",
                *(str(argument) for option in options.items() for argument in option),
            ]
            exit_stack.enter_context(run_server(command, f"http://{address}/health"))
            addresses.append(address)
        yield addresses


@contextlib.contextmanager
def nginx(servers: Sequence[str], port: int = 0) -> Iterator[Endpoint]:
    """Start nginx, which balances by `x-session-id`, or else round-robin, and sets UPSTREAM_HEADER."""
    program, address = find_program("nginx"), find_free_address(port)
    config = (_EXAMPLE_DIRECTORY / "nginx.conf").read_text().replace("@ADDRESS@", address)
    config = config.replace("@SERVERS@", " ".join(f"server {server};" for server in servers))
    with create_temporary_directory() as directory:
        (directory / "nginx.conf").write_text(config)
        with run_server(
            [program, "-p", directory, "-c", "nginx.conf", "-e", "stderr"], f"http://{address}/ready"
        ):
            yield Endpoint(f"http://{address}/v1", servers)


@contextlib.contextmanager
def portkey(servers: Sequence[str], port: int = 0) -> Iterator[Endpoint]:
    """Start Portkey's gateway. `Endpoint.headers` configures it to select a random server for each call."""
    gateway, address = Path(find_program("portkey-gateway")).resolve(), find_free_address(port)
    targets = [
        {"provider": "openai", "api_key": "unused", "custom_host": f"http://{server}/v1"}
        for server in servers
    ]
    config = {"strategy": {"mode": "loadbalance"}, "targets": targets}
    node: list[str | Path] = [find_program("node"), "--require", _EXAMPLE_DIRECTORY / "loopback.cjs"]
    with run_server([*node, gateway, "--headless", f"--port={get_port(address)}"], f"http://{address}/"):
        yield Endpoint(f"http://{address}/v1", servers, {"x-portkey-config": json.dumps(config)})
