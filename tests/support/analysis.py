"""Direct calls of the analyzer, for tests that need too many calls to go through a client."""

from hypothesis import settings

from provider_drift._formats.openai.prompt import parse_prompt
from provider_drift._gateways.registry import identify_server
from provider_drift._prompts.fingerprint import compute_fingerprint
from provider_drift._records import RequestInfo, ResponseInfo, Usage

seeded_settings = settings(max_examples=150, derandomize=True, deadline=None, database=None)
SERVER = identify_server("http", "x", None, "")
REQUEST = RequestInfo(api="chat", operation="chat", server=SERVER, model="m")


def parse_texts(texts, role="user"):
    return parse_prompt("chat", {"messages": [{"role": role, "content": text} for text in texts]})


def fingerprint_texts(texts, namespace=1):
    return compute_fingerprint(parse_texts(texts), namespace)


def analyze_texts(analyzer, texts, now, upstream="A", role="user", input_tokens=2000, cached_tokens=0):
    """Start and finish one request, and return its `CacheMiss`."""
    usage = Usage(input_tokens=input_tokens, output_tokens=5, cache_read_tokens=cached_tokens)
    response = ResponseInfo(upstream=upstream, is_complete=True, usage=usage)
    in_flight = analyzer.start_request(REQUEST, b"credential", parse_texts(texts, role), now)
    return analyzer.finish_request(REQUEST, response, in_flight, True, now).miss
