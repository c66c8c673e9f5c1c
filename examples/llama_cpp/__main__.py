"""Run llama.cpp servers behind a load balancer on loopback until SIGINT or SIGTERM."""

import argparse
import contextlib
import signal
import sys
import threading

from .stack import UPSTREAM_HEADER, llama_servers, nginx, portkey


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.llama_cpp", description=__doc__)
    parser.add_argument("--servers", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--port", type=int, default=0, help="default: a free port")
    parser.add_argument("--portkey", action="store_true", help="balance with Portkey's gateway, not nginx")
    options = parser.parse_args()
    if options.servers < 1:
        parser.error("--servers must be at least 1")

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    balancer = portkey if options.portkey else nginx
    with llama_servers(options.servers) as servers, balancer(servers, options.port) as endpoint:
        print(f"Base URL: {endpoint.base_url}\nModel: {endpoint.model}")
        for name, value in endpoint.headers.items():
            print(f"Send the header {name}: {value}")
        if not options.portkey:
            print(f"Upstream header: {UPSTREAM_HEADER}")
        sys.stdout.flush()
        threading.Event().wait()


if __name__ == "__main__":
    try:
        with contextlib.suppress(KeyboardInterrupt):
            main()
    except (ImportError, OSError, OverflowError, RuntimeError) as error:
        sys.exit(str(error))
