"""Import hooks: a client is patched when the app imports it, and never imported otherwise."""

import gc
import subprocess
import sys

import pytest

import provider_drift
from provider_drift.simulator import Gateway
from tests.support.client_libraries import import_client
from tests.support.clients import open_stream
from tests.support.telemetry import InMemoryTelemetry

SCRIPT = """
import sys
import provider_drift

def list_clients():
    return sorted({"openai", "anthropic", "litellm", "openrouter"} & sys.modules.keys())

finders = list(sys.meta_path)
provider_drift.instrument(export=False)
assert list_clients() == []
provider_drift.uninstrument()
assert sys.meta_path == finders
provider_drift.instrument(export=False)
import anthropic
client = anthropic.Anthropic(base_url=sys.argv[1], api_key="key")
client.messages.create(model="m", max_tokens=9, messages=[{"role": "user", "content": "x"}])
print(list_clients(), len(provider_drift.summary().to_dict()["models"]))
"""


def test_client_imported_later_is_measured_and_no_other_is_imported():
    import_client("anthropic")
    with Gateway() as gateway:
        command = [sys.executable, "-c", SCRIPT, gateway.anthropic_base_url]
        result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (result.stdout, result.stderr) == ("['anthropic'] 1\n", "")


def test_uninstrument_removes_the_gc_callback(telemetry):
    callbacks = list(gc.callbacks)
    list(open_stream())
    assert gc.callbacks != callbacks
    provider_drift.uninstrument()
    assert gc.callbacks == callbacks


@pytest.mark.parametrize(
    ("module_name", "class_name", "method_name"),
    [
        ("anthropic._base_client", "AsyncAPIClient", "_request"),
        ("litellm.llms.custom_httpx.http_handler", "AsyncHTTPHandler", "post"),
        ("openrouter.basesdk", "BaseSDK", "do_request_async"),
    ],
)
def test_unknown_layout_logs_once_and_is_not_patched(
    monkeypatch, caplog, module_name, class_name, method_name
):
    owner = getattr(import_client(module_name), class_name)
    monkeypatch.setattr(owner, method_name, lambda self, unknown_parameter: None)
    attributes = dict(vars(owner))
    for _ in range(2):
        InMemoryTelemetry().instrument()
    assert all(vars(owner)[name] is value for name, value in attributes.items())
    assert [record.args[0] for record in caplog.records] == [module_name.partition(".")[0]]
