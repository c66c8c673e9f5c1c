"""`run --explain` and `run --autofix`."""

import re
import textwrap
from types import SimpleNamespace

import pytest

from provider_drift._prompts.fingerprint import compute_fingerprint
from provider_drift.cli.explain.recorder import ChangeRecorder
from provider_drift.simulator import Upstream
from tests.cli.commands import run_in_subprocess
from tests.support.analysis import parse_texts

PREAMBLE = """
import multiprocessing, os, pathlib, subprocess, sys, uuid
from provider_drift.simulator import generate_text
def send_values(values, seed=0):
    import openai
    for value in values:
        system = f"{generate_text(300, seed)} Private note: {value} {generate_text(3000, seed + 1)}"
        messages = [{"role": "system", "content": system}, {"role": "user", "content": "Hi"}]
        openai.OpenAI(api_key="unused").chat.completions.create(model="gpt-4.1", messages=messages)
"""


@pytest.fixture
def run_app(tmp_path, start_gateway):
    gateway = start_gateway(Upstream("Alder"))

    def run_app(code, flags=("--explain",), **variables):
        (tmp_path / "app.py").write_text(PREAMBLE + textwrap.dedent(code))
        result = run_in_subprocess(
            "run", *flags, "app.py", cwd=tmp_path, OPENAI_BASE_URL=gateway.base_url, **variables
        )
        assert result.status == 0, result.stderr
        return result

    return run_app


def test_each_distinct_change_is_printed_once_with_its_cost(run_app, tmp_path):
    code = r"""
        import provider_drift
        provider_drift.instrument(prices={"gpt-4.1": provider_drift.Price(input=2, output=8, cache_read=0.5)})
        send_values(f"\x1b[2J\n2031-05-0{day}" for day in range(1, 5))
        send_values((uuid.uuid4() for _ in range(3)), seed=5)
        send_values(["2031-05-01", "2031-05-02"], seed=9)
    """
    stderr = run_app(code).stderr
    _, date_change, uuid_change, _ = stderr[stderr.index("Prompt changes") :].split("\n\n")
    assert date_change.startswith("messages[0] at character ")
    assert f"call site    {tmp_path / 'app.py'}:9\n" in date_change
    assert re.search(r"3 calls, about [\d,]+ tokens, \$0\.\d+\n", date_change)
    assert r"Private note: \x1b[2J\n2031-05-02" in date_change
    assert "looks like a date\n" in date_change
    assert "2 calls" in uuid_change
    assert "looks like a UUID\n" in uuid_change
    assert "\x1b" not in stderr
    assert "Private note" not in run_app(code, flags=()).stderr


def test_rerun_shows_the_diff_although_the_history_matches_the_previous_run(run_app, tmp_path):
    code = """
        import openai
        for index in range(4):
            system = f"Request {uuid.uuid4()}. {generate_text(3000)}"
            question = generate_text(400, index + 1)
            messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
            openai.OpenAI(api_key="unused").chat.completions.create(model="gpt-4.1", messages=messages)
    """
    for _ in range(2):
        stderr = run_app(code, PROVIDER_DRIFT_HISTORY_STORE="local", XDG_RUNTIME_DIR=str(tmp_path)).stderr
        assert "looks like a UUID" in stderr


def test_changes_of_descendants_are_merged_without_a_file(run_app):
    result = run_app("""
        if sys.argv[1:]:
            send_values(range(10, 13))
        else:
            subprocess.run([sys.executable, __file__, "child"], capture_output=True)
            process = multiprocessing.get_context("fork").Process(target=send_values, args=[range(4)])
            process.start()
            process.join()
            paths = pathlib.Path(os.environ["_PROVIDER_DRIFT_RUN_DIRECTORY"]).iterdir()
            print([b"Private" in path.read_bytes() for path in paths if path.is_file()])
    """)
    assert result.stdout == "[False, False]\n"
    assert result.stderr.count("looks like a counter") == 1
    assert "waste        5 calls" in result.stderr
    assert "Not included" not in result.stderr


def test_descendant_prints_its_own_changes_if_the_socket_path_is_too_long(run_app, tmp_path):
    (directory := tmp_path / ("d" * 120)).mkdir()
    code = "send_values(range(3)) if sys.argv[1:] else subprocess.run([sys.executable, __file__, 'child'])"
    stderr = run_app(code, TMPDIR=str(directory)).stderr
    assert "looks like a counter" in stderr


def test_change_from_a_prompt_of_another_process_shows_the_new_text(run_app, tmp_path):
    variables = {"PROVIDER_DRIFT_HISTORY_STORE": "local", "XDG_RUNTIME_DIR": str(tmp_path)}
    assert "Prompt changes: none found" in run_app("send_values(['first'])", **variables).stderr
    stderr = run_app("send_values(['second'])", **variables).stderr
    assert "does not have the earlier prompt" in stderr
    assert "Private note: second" in stderr


def test_changed_instructions_with_previous_response_id(run_app):
    stderr = run_app("""
        import openai
        client, response_id = openai.OpenAI(api_key="unused"), None
        for clock in ("9:58", "9:59"):
            response_id = client.responses.create(
                model="m", instructions=f"At {clock}. {generate_text(3000)}", input="Hi",
                previous_response_id=response_id,
            ).id
    """).stderr
    assert "instructions at character 6: text edited" in stderr
    assert "looks like a time" in stderr


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--autofix", "--explain", "--", "app.py"], "true []"),
        (["--explain", "-m", "app", "--autofix"], "None ['--autofix']"),
    ],
)
def test_flags_are_read_only_before_the_script(tmp_path, arguments, expected):
    (tmp_path / "app.py").write_text(
        "import os, sys; print(os.getenv('PROVIDER_DRIFT_AUTOFIX'), sys.argv[1:])"
    )
    assert run_in_subprocess("run", *arguments, cwd=tmp_path).stdout == f"{expected}\n"


def test_retained_prompts_stay_within_the_limit():
    recorder = ChangeRecorder(max_bytes=50_000)
    for index in range(40):
        prompt = parse_texts([f"{index:<{60_000 if index == 39 else 9000}}"])
        recorder.observe_prompt(prompt, SimpleNamespace(fingerprint=compute_fingerprint(prompt, 1)))
    assert 40_000 < recorder.size_bytes <= 50_000
