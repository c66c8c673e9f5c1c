"""An app that knows nothing of routing or caching."""

from provider_drift.simulator import generate_text

TURN_COUNT = 3


def send_conversations(client, model, seed, conversation_count):
    """Send conversations one after another, each with its own system prompt."""
    for conversation_index in range(conversation_count):
        messages = [{"role": "system", "content": generate_text(1200, f"{seed} {conversation_index}")}]
        for turn_index in range(TURN_COUNT):
            messages.append({"role": "user", "content": f"Question {turn_index}?"})
            client.chat.completions.create(model=model, messages=messages, max_tokens=1)
            messages.append({"role": "assistant", "content": f"Answer {turn_index}."})
