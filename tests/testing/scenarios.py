"""Building blocks of scenarios."""

import openai
import pytest

from provider_drift.testing import assert_stable_prefix

POLICY = "You are the support assistant of a bicycle shop. Answer briefly, and never promise a refund."
QUESTIONS = ("Where is my order?", "Can I change the color?", "What does that cost?", "Thanks.")


def build_message(role, content):
    return {"role": role, "content": content}


def build_tool(name, keys=("city", "unit")):
    parameters = {"type": "object", "properties": {key: {"type": "string"} for key in keys}}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def send_messages(*messages, **arguments):
    return (
        openai.OpenAI().chat.completions.create(model="m", messages=messages, **arguments).choices[0].message
    )


def run_chat(
    get_system=lambda: POLICY, select_history=list, questions=QUESTIONS, get_tools=None, fixed_answer=None
):
    """Send one call for each question, with the messages that `select_history` returns."""
    history = []
    for question in questions:
        history.append(build_message("user", question))
        arguments = {"tools": get_tools()} if get_tools else {}
        answer = send_messages(build_message("system", get_system()), *select_history(history), **arguments)
        history.append(build_message("assistant", fixed_answer or answer.content))


def get_failure(scenario, **options):
    with pytest.raises(AssertionError) as caught:
        assert_stable_prefix(scenario, **options)
    return str(caught.value)
