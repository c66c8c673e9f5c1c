"""The fields of a parsed OpenAI prompt that the analysis reads."""

from provider_drift._formats.openai.prompt import parse_prompt


def test_content_blocks_are_text_plus_tool_calls():
    messages = [
        {"role": "assistant", "content": content, "tool_calls": [{"id": "1"}, {"id": "2"}]}
        for content in (None, "text", [{"type": "text", "text": "a"}] * 2)
    ]
    segments = parse_prompt("chat", {"messages": messages}).segments
    assert [segment.content_block_count for segment in segments] == [2, 3, 1, 3]


def test_responses_prompt_has_roles_chain_and_cache_mode():
    items = [
        {"role": "developer"},
        *({"type": name} for name in ("reasoning", "custom_tool_call", "function_call_output")),
    ]
    body = {"input": items, "previous_response_id": "resp_1", "prompt_cache_options": {"mode": "explicit"}}
    prompt = parse_prompt("responses", body)
    assert [segment.role for segment in prompt.segments] == ["system", "assistant", "assistant", None]
    assert (prompt.previous_response_id, prompt.requires_markers) == ("resp_1", True)
    assert not parse_prompt("responses", {"input": "x"}).requires_markers
