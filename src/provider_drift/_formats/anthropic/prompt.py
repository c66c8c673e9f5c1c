"""Parses a Messages request body into a `ParsedPrompt`."""

from collections.abc import Mapping
from typing import Any

from provider_drift._formats import prompt_builder
from provider_drift._formats.decoding import get_nested
from provider_drift._prompts.segments import (
    INSTRUCTIONS_INDEX,
    FieldNames,
    ParsedPrompt,
    encode_json,
    encode_sorted,
)

_FIELD_NAMES = FieldNames(messages="messages", instructions="system")


def parse_messages_prompt(body: Mapping[str, Any]) -> ParsedPrompt | None:
    """Return None if the server holds or replaces part of the prompt, or if it has too many messages."""
    messages = body.get("messages")
    if not isinstance(messages, list | tuple) or len(messages) > prompt_builder.MAX_MESSAGE_COUNT:
        return None
    if get_nested(body.get("thread"), "type") == "continue":
        return None
    prompt = ParsedPrompt(fields=_FIELD_NAMES)
    tools = body.get("tools")
    if type(tools) is list:  # a deferred tool enters the prompt only where a search finds it
        tools = [tool for tool in tools if not get_nested(tool, "defer_loading")]
    if tools:
        prompt_builder.add_tools(prompt, tools)
    if system := body.get("system"):
        prompt_builder.add_message(prompt, INSTRUCTIONS_INDEX, {"role": "system", "content": system})
    for index, message in enumerate(messages):
        blocks = message.get("content") if type(message) is dict else None
        if type(blocks) is not list or not blocks:
            prompt_builder.add_message(prompt, index, message)
            continue
        role = message.get("role")
        header = encode_sorted({"role": role})
        for block in blocks:
            block_type = block.get("type") if type(block) is dict else None
            if block_type == "compaction":  # the server drops all that precedes it
                return None
            if block_type == "tool_result":
                _add_tool_result(prompt, index, role, block)
            elif block_type == "tool_use":  # the order of the input's keys is part of the cached prefix
                tool_use = block | {"input": encode_json(block.get("input")).decode()}
                prompt_builder.add_part(prompt, index, role, header, tool_use)
            elif block_type == "document" and get_nested(block, "source", "type") == "text":
                text_block = block | {"text": block["source"].get("data")}
                prompt_builder.add_part(prompt, index, role, header, text_block)
            else:
                prompt_builder.add_part(prompt, index, role, header, block)
    prompt_builder.add_options(prompt, body)
    return prompt


def _add_tool_result(prompt: ParsedPrompt, index: int, role: object, block: dict[str, Any]) -> None:
    """Add one segment for each nested block, so that text and media are treated as they are elsewhere."""
    content, segments = block.get("content"), prompt.segments
    header = encode_sorted((block.get("tool_use_id"), block.get("is_error") or False))
    if type(content) is list and content:
        for part_index, part in enumerate(content):
            prompt_builder.add_part(prompt, index, role, header, part)
            if part_index:
                segments[-1].content_block_count = 0
    else:
        prompt_builder.add_content(prompt, index, role, header, content)
    prompt_builder.add_marker(prompt, block)
