import signal
import sys
import textwrap

import pytest

from provider_drift.simulator import Upstream
from tests.cli.commands import run_in_subprocess

INTROSPECTION_SCRIPT = """
import os, sys
hook_variables = ("PYTHONPATH", "_PROVIDER_DRIFT_RUN_DIRECTORY")
environment = {name: value for name, value in os.environ.items() if name not in hook_variables}
print(sys.argv, sys.path, sorted(environment.items()), __name__, __file__, sorted(globals()))
print(sys.modules["__main__"].__dict__ is globals(), "openai" in sys.modules, hasattr(sys, "hooked"))
print("provider_drift" in sys.modules)
raise ValueError("raised by the program")
"""
CLIENT_SCRIPT = """
import os, signal, sys, openai
from provider_drift.simulator import generate_text
client = openai.OpenAI(api_key="unused")
def send_request(**options):
    messages = [{"role": "user", "content": generate_text(2000)}]
    return client.chat.completions.create(model="m", messages=messages, **options)
"""


@pytest.fixture
def run_app(tmp_path, start_gateway):
    gateway = start_gateway(Upstream("Alder"), Upstream("Birch"), schedule=["Alder", "Birch"])

    def run_app(code, **variables):
        (tmp_path / "app.py").write_text(CLIENT_SCRIPT + textwrap.dedent(code))
        return run_in_subprocess("run", "app.py", cwd=tmp_path, OPENAI_BASE_URL=gateway.base_url, **variables)

    return run_app


@pytest.mark.parametrize(
    ("arguments", "variables"),
    [
        (["package/app.py", "--help", "a b", "--"], {}),
        (["-m", "package.app", "-m", "--version"], {"PYTHONPATH": ""}),
        (["package/app.py"], {"PYTHONPATH": "site"}),
        (["missing.py"], {}),
    ],
)
def test_program_behaves_as_under_python(tmp_path, arguments, variables):
    for name, text in (
        ("package/app.py", INTROSPECTION_SCRIPT),
        ("site/sitecustomize.py", "import sys; sys.hooked = 1"),
    ):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    expected = run_in_subprocess(*arguments, command=[sys.executable], cwd=tmp_path, **variables)
    actual = run_in_subprocess("run", *arguments, cwd=tmp_path, **variables)
    assert actual.status == expected.status != 0
    assert actual.stdout == expected.stdout
    assert actual.stderr == f"{expected.stderr}\nprovider-drift saw no calls.\n"


def test_summary_includes_threads_exit_handlers_and_open_streams(run_app):
    result = run_app("""
        import atexit, io, threading
        atexit.register(send_request)
        threading.Thread(target=lambda: (threading.main_thread().join(), send_request())).start()
        send_request()
        open_stream = send_request(stream=True)
        print("done")
        sys.stderr = io.StringIO()
        sys.exit(7)
    """)
    assert (result.status, result.stdout) == (7, "done\n")
    assert "calls        4\n" in result.stderr
    assert "2 (drift)" in result.stderr
    assert "export" not in result.stderr


@pytest.mark.parametrize(
    ("exit_statement", "expected_status"),
    [
        ("os._exit(3)", 3),
        ("signal.raise_signal(signal.SIGTERM)", -signal.SIGTERM),
        ("raise KeyboardInterrupt", -signal.SIGINT),
        ("os.fork() or sys.exit(); os.wait()", 0),
    ],
)
def test_each_exit_path_prints_one_summary(run_app, exit_statement, expected_status):
    result = run_app(f"send_request(); send_request()\n{exit_statement}")
    assert result.status == expected_status
    assert result.stderr.count("upstream_changed: 1 call") == 1
    assert "no calls" not in result.stderr


def test_summary_and_export_include_descendants(run_app, runner):
    receiver = runner.start_receiver()
    result = run_app(
        """
        import multiprocessing, subprocess
        if __name__ == "__main__":
            send_request()
            command = [sys.executable, "-c", "import app; app.send_request(); app.os._exit(0)"]
            subprocess.run(command, env=dict(os.environ), check=True)
            for method in ("fork", "spawn"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    pool.apply(send_request)
        """,
        **receiver.environment,
    )
    assert result.status == 0
    assert result.stderr.count("calls        ") == result.stderr.count("calls        4\n") == 1
    assert receiver.get_call_counts() == (4, 4, 4)


def test_summary_reports_a_killed_descendant(run_app):
    result = run_app("os.fork() or (send_request(), os.kill(os.getpid(), signal.SIGKILL)); os.wait()")
    assert "Not included: the calls of 1 worker" in result.stderr
    assert "no calls" not in result.stderr


@pytest.mark.parametrize("client_module", ["anthropic", "litellm", "openrouter"])
def test_importing_any_client_starts_instrumentation(tmp_path, client_module):
    (tmp_path / f"{client_module}.py").touch()
    source = f"import {client_module}, sys; assert sys.modules['provider_drift._state'].active"
    (tmp_path / "app.py").write_text(source)
    result = run_in_subprocess("run", "app.py", cwd=tmp_path)
    # A warning about the empty module may precede the summary.
    assert (result.status, result.stderr.splitlines()[-1]) == (0, "provider-drift saw no calls.")


def test_instrument_arguments_override_hook_settings(run_app):
    result = run_app("""
        import provider_drift
        send_request()
        assert "PROVIDER_DRIFT_EXPORT" not in os.environ
        provider_drift.instrument(upstream_header="content-type", export=False)
        send_request()
    """)
    assert result.status == 0
    assert "Alder 1, application/json 1" in result.stderr


def test_instrument_without_arguments_rereads_environment(run_app):
    result = run_app("""
        import provider_drift
        os.environ.update(PROVIDER_DRIFT_UPSTREAM_HEADER="content-type", PROVIDER_DRIFT_EXPORT="false")
        provider_drift.instrument()
        send_request()
    """)
    assert "application/json" in result.stderr
    assert "already instrumented" not in result.stderr


@pytest.mark.parametrize("arguments", [[], ["-m"], ["-I", "app.py"]])
def test_rejects_arguments_without_program(arguments):
    result = run_in_subprocess("run", *arguments)
    assert result.status == 2
    assert "a script or -m MODULE" in result.error_line


def test_invalid_variable_fails_before_program_starts():
    result = run_in_subprocess("run", "-m", "this", PROVIDER_DRIFT_HISTORY_MB="lots")
    assert (result.status, result.stdout) == (2, "")
    assert "PROVIDER_DRIFT_HISTORY_MB" in result.error_line
