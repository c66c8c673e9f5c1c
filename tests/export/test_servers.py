"""gunicorn and uvicorn with two workers, stopped with SIGTERM."""

import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import pytest

from tests.support.assertions import assert_counted_once, get_instance_ids
from tests.support.scripts import PROCESS_TIMEOUT_SECONDS, SET_GLOBAL_PROVIDERS

GUNICORN_COMMAND = "gunicorn script:wsgi --preload --no-control-socket --bind=fd://{fd}"
UVICORN_COMMAND = "uvicorn script:asgi --fd={fd}"

WEB_APP_SOURCE = """
import os

{setup_source}

def handle_request():
    send_request("worker")
    return str(os.getpid()).encode()

def wsgi(environ, start_response):
    start_response("200 OK", [])
    return [handle_request()]

async def asgi(scope, receive, send):
    if scope["type"] == "lifespan":
        await receive()
        await send(dict(type="lifespan.startup.complete"))
        await receive()
        send_request("shutdown")
        return await send(dict(type="lifespan.shutdown.complete"))
    await send(dict(type="http.response.start", status=200))
    await send(dict(type="http.response.body", body=handle_request()))
"""


def run_server(runner, receiver, setup_source, command, worker_count=2, **variables):
    """Send requests until each worker has served one, stop the server, and return the request count."""
    pytest.importorskip(command.split()[0])
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        fd, address = listener.fileno(), listener.getsockname()
        arguments = ["-m", *command.format(fd=fd).split(), f"--workers={worker_count}", "--log-level=warning"]
        server = runner.start(
            WEB_APP_SOURCE.format(setup_source=setup_source), receiver, arguments, [fd], **variables
        )

    def request_worker_pid(_):
        connection = HTTPConnection(*address, timeout=PROCESS_TIMEOUT_SECONDS)
        try:
            connection.request("GET", "/")
            return int(connection.getresponse().read())
        finally:
            connection.close()

    worker_pids = []
    try:
        with ThreadPoolExecutor(4) as pool:
            while len(set(worker_pids)) < worker_count:
                assert len(worker_pids) < 10_000
                worker_pids += pool.map(request_worker_pid, range(4))
    finally:
        server.terminate()
        runner.finish(server, exit_codes=(0, -signal.SIGTERM))
    return len(worker_pids)


def test_gunicorn_preload_counts_master_and_worker_calls_once(runner, export_setup):
    setup_source = f"{export_setup.setup_source}\nsend_request('master')"
    call_count = run_server(
        runner, export_setup.receiver, setup_source, GUNICORN_COMMAND, **export_setup.environment
    )
    assert_counted_once(export_setup.receiver, {"master": 1, "worker": call_count})


def test_gunicorn_gevent_workers_get_distinct_instance_ids(runner):
    pytest.importorskip("gevent")
    receiver = runner.start_receiver()
    call_count = run_server(
        runner,
        receiver,
        "provider_drift.instrument()",
        f"{GUNICORN_COMMAND} --worker-class=gevent",
        OTEL_RESOURCE_ATTRIBUTES="service.instance.id=pod-1",
        PYTHONWARNINGS="ignore:Monkey-patching",  # gevent warns if a preloaded app imports ssl
    )
    assert_counted_once(receiver, {"worker": call_count})
    assert len(get_instance_ids(receiver)) == 2


def test_uvicorn_workers_with_global_providers_and_one_instance_id_count_each_call_once(runner):
    receiver = runner.start_receiver()
    setup_source = f"provider_drift.instrument(); {SET_GLOBAL_PROVIDERS}"
    call_count = run_server(
        runner, receiver, setup_source, UVICORN_COMMAND, OTEL_RESOURCE_ATTRIBUTES="service.instance.id=pod-1"
    )
    assert get_instance_ids(receiver) == {"pod-1"}
    assert_counted_once(receiver, {"worker": call_count, "shutdown": 2})


def test_single_uvicorn_process_exports_a_first_call_made_during_shutdown(runner):
    receiver = runner.start_receiver()
    setup_source = (
        "provider_drift.instrument()\n"
        "original = send_request\n"
        "send_request = lambda model: model == 'shutdown' and original(model)"
    )
    run_server(runner, receiver, setup_source, UVICORN_COMMAND, worker_count=1)
    assert_counted_once(receiver, {"shutdown": 1})
