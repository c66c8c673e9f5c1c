"""Parses a chat, Responses or completions request body into a `ParsedPrompt`."""

from collections.abc import Mapping
from typing import Any

from provider_drift._formats.prompt_builder import MAX_MESSAGE_COUNT, add_message, add_options, add_tools
from provider_drift._prompts.segments import INSTRUCTIONS_INDEX, FieldNames, ParsedPrompt
from provider_drift._records import Api

_CHAT_FIELDS = FieldNames(messages="messages")
_RESPONSES_FIELDS = FieldNames(messages="input")
_COMPLETIONS_FIELDS = FieldNames(messages="prompt")


def parse_prompt(api: Api, body: Mapping[str, Any]) -> ParsedPrompt | None:
    """Return None if the prompt is a stored conversation or template, or if it has too many messages."""
    previous_response_id = None
    if api == "chat":
        fields, messages = _CHAT_FIELDS, body.get("messages")
    elif api == "responses":
        if body.get("conversation") or body.get("prompt"):
            return None
        fields, messages = _RESPONSES_FIELDS, body.get("input", [])
        if isinstance(response_id := body.get("previous_response_id"), str):
            previous_response_id = response_id or None
    else:
        fields, messages = _COMPLETIONS_FIELDS, body.get("prompt")
        # A list of several items is a batch, or token IDs.
        messages = messages[0] if type(messages) is list and len(messages) == 1 else messages
        messages = messages if isinstance(messages, str) else None
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    if not isinstance(messages, (list, tuple)) or len(messages) > MAX_MESSAGE_COUNT:
        return None

    prompt = ParsedPrompt(fields=fields, previous_response_id=previous_response_id)
    if tools := body.get("tools") or body.get("functions"):
        add_tools(prompt, tools)
    if instructions := body.get("instructions"):
        add_message(prompt, INSTRUCTIONS_INDEX, {"role": "system", "content": instructions})
    for index, message in enumerate(messages):
        add_message(prompt, index, message)
    add_options(prompt, body)
    return prompt
