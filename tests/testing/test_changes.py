"""Each kind of unstable prompt fails with the right field, and stable prompts pass."""

import itertools
import json
import random
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime

import openai
import pytest

from provider_drift.testing import Reply, ToolCall, assert_stable_prefix
from tests.support.client_libraries import import_client, requires_current_responses_types
from tests.testing.scenarios import (
    POLICY,
    QUESTIONS,
    build_message,
    build_tool,
    get_failure,
    run_chat,
    send_messages,
)

FIXED_ANSWERS = pytest.mark.parametrize("fixed_answer", [None, "OK."])


def test_failure_has_the_field_the_text_the_call_site_and_the_fix():
    def scenario():
        messages = [
            build_message("system", f"{POLICY} Today is {date.today()}."),
            build_message("user", "Hi"),
        ]
        openai.OpenAI().chat.completions.create(model="m", messages=messages)

    failure = get_failure(scenario)
    assert "messages[0] differs between the two runs" in failure
    assert f"never promise a refund. Today is {date.today()}." in failure
    assert "looks like a date" in failure
    assert f"Call site: {__file__}:{scenario.__code__.co_firstlineno + 5}\n  Fix: " in failure


@pytest.mark.parametrize(
    ("get_value", "value_type"),
    [
        (uuid.uuid4, "a UUID"),
        (lambda: datetime.now(UTC).year, "a date (a year)"),
        (lambda: time.strftime("%B"), "a date"),
        (lambda: time.strftime("%A"), "a date"),
        (lambda: time.strftime("%H:%M"), "a time"),
        (time.time, "a time"),
        (lambda: datetime.now().isoformat(), "a date and time"),
        (itertools.count(9).__next__, "a counter"),
    ],
)
def test_value_in_the_middle_of_the_system_prompt_is_named(get_value, value_type):
    failure = get_failure(lambda: run_chat(lambda: f"{POLICY * 50} Value: {get_value()} {POLICY * 50}"))
    assert "messages[0] differs" in failure
    assert f"looks like {value_type}\n" in failure
    assert len(failure) < 1000


@FIXED_ANSWERS
def test_system_prompt_that_changes_only_within_a_conversation_fails(fixed_answer):
    def scenario():
        turns = itertools.count()
        run_chat(lambda: f"{POLICY} Turn {next(turns)}.", fixed_answer=fixed_answer)

    assert "messages[0] differs between calls 1 and 2" in get_failure(scenario)


def test_tools_in_random_order_fail():
    tools, rng = [build_tool(f"tool_{index}") for index in range(6)], random.Random(1)
    failure = get_failure(lambda: run_chat(get_tools=lambda: rng.sample(tools, 6), questions=["Hi"]))
    assert "tools differs" in failure
    assert "tools reordered" in failure


def test_tool_added_during_a_conversation_fails():
    def scenario():
        counts = itertools.count(1)
        run_chat(get_tools=lambda: [build_tool(f"tool_{index}") for index in range(next(counts))])

    assert "tool added (tool_1)" in get_failure(scenario)


def test_dictionary_keys_in_another_order_fail():
    orders = itertools.cycle([("city", "unit"), ("unit", "city")])
    failure = get_failure(
        lambda: run_chat(get_tools=lambda: [build_tool("f", next(orders))], questions=["Hi"])
    )
    assert "tools differs" in failure
    assert "dictionary keys in another order" in failure
    failure = get_failure(lambda: run_chat(lambda: POLICY + json.dumps(dict.fromkeys(next(orders)))))
    assert "messages[0] differs" in failure
    assert "the same text in another order" in failure


def test_keys_of_an_anthropic_tool_input_in_another_order_fail():
    client = import_client("anthropic").Anthropic()

    def scenario():
        history = [build_message("user", "Weather?")]
        for keys in (("city", "unit"), ("unit", "city")):
            history[1:2] = [
                build_message("assistant", [{"type": "tool_use", "id": "1", "input": dict.fromkeys(keys)}])
            ]
            history.append(build_message("user", f"Question {len(history)}"))
            history.append(
                build_message(
                    "assistant", client.messages.create(model="m", max_tokens=9, messages=history).content
                )
            )

    assert "messages[1] differs between calls 1 and 2" in get_failure(scenario)


@FIXED_ANSWERS
@pytest.mark.parametrize(
    ("select_history", "field_path"),
    [
        (lambda history: history[-3:], "messages[1]"),
        (lambda history: history[-4:], "messages[1]"),
        (lambda history: history[:2] + history[2:][-3:], "messages[3]"),
        (lambda history: history[::2][-2:], "messages[1]"),
    ],
)
def test_sliding_window_fails(select_history, field_path, fixed_answer):
    failure = get_failure(lambda: run_chat(select_history=select_history, fixed_answer=fixed_answer))
    assert f"{field_path} differs between calls" in failure
    assert "messages dropped" in failure


@FIXED_ANSWERS
@pytest.mark.parametrize("edit_text", [lambda text: text[:6], lambda text: f"{text} ({time.strftime('%X')})"])
def test_edited_history_fails(edit_text, fixed_answer):
    def select_history(history):
        return [each | {"content": edit_text(each["content"])} for each in history[:-1]] + history[-1:]

    failure = get_failure(lambda: run_chat(select_history=select_history, fixed_answer=fixed_answer))
    assert "messages[1] differs between calls 1 and 2" in failure


def test_dropped_reasoning_fails_in_chat():
    def select_history(history):
        return [
            each | {"reasoning_content": "Hmm."} if each is history[-2:][0] and len(history) > 1 else each
            for each in history
        ]

    failure = get_failure(lambda: run_chat(select_history=select_history))
    assert "messages[2] differs between calls 2 and 3" in failure
    assert "reasoning_content" in failure


@pytest.mark.parametrize("api", ["responses", "messages"])
@requires_current_responses_types
def test_dropped_reasoning_fails_and_retained_reasoning_passes(api):
    def run_agent(drops_reasoning):
        history = []
        for question in QUESTIONS:
            history.append(build_message("user", question))
            if api == "responses":
                output = openai.OpenAI().responses.create(model="m", input=history).output
                history = [each for each in history if not (drops_reasoning and "summary" in each)]
                history += [item.to_dict() for item in output]
            else:
                client = import_client("anthropic").Anthropic()
                content = client.messages.create(model="m", max_tokens=9, messages=history).content
                if drops_reasoning and len(history) > 1:
                    history[-2]["content"].pop(0)
                history.append(build_message("assistant", content))

    def build_reply(request):
        return Reply(text="Done.", reasoning="The customer wants an answer.")

    assert_stable_prefix(lambda: run_agent(False), build_reply)
    failure = get_failure(lambda: run_agent(True), responses=build_reply)
    assert f"{'input' if api == 'responses' else 'messages'}[1] differs between calls 2 and 3" in failure
    assert "The customer wants" in failure


@pytest.mark.parametrize("uses_conversation", [False, True])
@requires_current_responses_types
def test_instructions_are_compared_when_the_server_holds_the_history(uses_conversation):
    def run_turns(get_instructions):
        client = openai.OpenAI()
        link = {"conversation": client.conversations.create().id} if uses_conversation else {}
        for index, question in enumerate(QUESTIONS):
            response = client.responses.create(
                model="m", instructions=get_instructions(index), input=question, **link
            )
            link = link if uses_conversation else {"previous_response_id": response.id}

    assert_stable_prefix(lambda: run_turns(lambda _: POLICY))
    assert "instructions differs between calls 1 and 2" in get_failure(
        lambda: run_turns(f"{POLICY} {{}}".format)
    )


@FIXED_ANSWERS
@pytest.mark.parametrize(
    "select_history",
    [
        list,
        lambda history: history[-1:],
        lambda history: [
            *history[:-1],
            build_message("user", f"{datetime.now():%c}: {history[-1]['content']}"),
        ],
        lambda history: [
            *history[:-1],
            build_message("user", f"{history[-1]['content']} (turn {len(history)})"),
        ],
        lambda history: [*history, build_message("system", f"It is {datetime.now()}.")],
        lambda history: [*history, build_message("user", "Remember the policy.")],
        lambda history: [
            *history[:-1],
            build_message("user", "Context: {0}.\n{0}".format(history[-1]["content"])),
        ],
        lambda history: [
            *history[:-1],
            build_message("user", "{0}\n\nContext: {0}".format(history[-1]["content"])),
        ],
        lambda history: [build_message("user", "Example?"), build_message("assistant", "OK."), history[-1]],
    ],
)
def test_stable_chat_and_variable_newest_message_pass(select_history, fixed_answer):
    assert_stable_prefix(lambda: run_chat(select_history=select_history, fixed_answer=fixed_answer))


def test_clock_that_stays_in_the_history_passes():
    assert_stable_prefix(lambda: run_chat(questions=(f"{datetime.now()} {each}" for each in QUESTIONS)))


@FIXED_ANSWERS
def test_concurrent_agents_and_conversations_pass(fixed_answer):
    def run_agent(index):
        questions = [QUESTIONS[0], f"My name is {index}.", *QUESTIONS[1:]][index % 2 :]
        run_chat(
            lambda: f"{POLICY} You are agent {index % 3}.", questions=questions, fixed_answer=fixed_answer
        )

    def scenario():
        with ThreadPoolExecutor(4) as executor:
            list(executor.map(run_agent, random.sample(range(6), 6)))

    assert_stable_prefix(scenario)


def test_only_the_unstable_one_of_two_agents_is_reported():
    def scenario():
        run_chat()
        run_chat(lambda: f"Review each answer for legal risk as of {date.today()}.")

    failure = get_failure(scenario)
    assert failure.count("differs") == 1
    assert "legal risk" in failure
    assert "refund" not in failure


def test_handoff_and_a_response_in_another_system_prompt_pass():
    def scenario():
        question = build_message("user", QUESTIONS[0])
        answer = send_messages(build_message("system", POLICY), question).content
        history = [question, build_message("assistant", answer), build_message("user", "Translate that.")]
        send_messages(build_message("system", f"Translate into French: {answer}"), *history)

    assert_stable_prefix(scenario)


def test_tool_loop_passes_and_truncated_tool_results_fail():
    def run_agent(truncates_results):
        history = [build_message("user", "Weather?")]
        while (answer := send_messages(*history, tools=[build_tool("get_weather")])).tool_calls:
            if truncates_results and len(history) > 1:
                history[-1]["content"] = "[omitted]"
            [call] = answer.tool_calls
            result = f"{json.loads(call.function.arguments)['city']}: rain at {time.time()}"
            history += [answer, build_message("tool", result) | {"tool_call_id": call.id}]

    responses = [ToolCall("get_weather", {"city": city}) for city in ("Oslo", "Rome")]
    assert_stable_prefix(lambda: run_agent(False), responses)
    assert "messages[2] differs between calls 2 and 3" in get_failure(
        lambda: run_agent(True), responses=responses
    )
