"""Text from a gateway is sanitized before it becomes a label."""

from tests.support.clients import build_json_response, create_client, send_chat
from tests.support.payloads import build_completion


def test_upstream_name_is_escaped_and_truncated(telemetry):
    names = ["\x1b[2Jx\n\u202e", "y" * 5000 + "a", "y" * 5000 + "b"]
    for name in names:
        send_chat(create_client(build_json_response(build_completion(provider=name))))
    labels = [span.attributes["provider_drift.upstream"] for span in telemetry.spans]
    assert labels[0] == r"\x1b[2Jx\n\u202e"
    assert len(labels[1]) == 200
    assert labels[1] != labels[2]
