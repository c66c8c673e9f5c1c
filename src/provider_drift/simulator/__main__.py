"""Serve the published experiment's nine simulated upstreams until SIGINT or SIGTERM."""

import argparse
import contextlib
import signal
import threading

from . import published


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m provider_drift.simulator", description=__doc__)
    parser.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
    parser.add_argument("--port", type=int, default=8400, help="0 selects a free port; default: %(default)s")
    scale_help = "multiplies every delay; 1 is the published latency; default: %(default)s"
    parser.add_argument("--time-scale", type=float, default=published.TIME_SCALE, help=scale_help)
    options = parser.parse_args()
    # PID 1 in a container ignores SIGTERM unless it has a handler.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        gateway = published.create_gateway(**vars(options)).start()
    except (OSError, OverflowError, ValueError) as error:
        parser.error(f"cannot serve on {options.host}:{options.port}: {error}")
    with contextlib.closing(gateway), contextlib.suppress(KeyboardInterrupt):
        print(f"Simulated gateway at {gateway.base_url}", flush=True)
        threading.Event().wait()


if __name__ == "__main__":
    main()
