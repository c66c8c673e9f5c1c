"""Maps a call's exception to a one-line message and a scope."""

import re
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import urlsplit

import openai

from provider_drift._sanitize import sanitize_label
from provider_drift.cli.probe.redaction import Redactor
from provider_drift.cli.probe.target import Target, mask_url

# Whether a failure applies to this request, to this model or to every model, or may not recur.
type FailureScope = Literal["request", "model", "gateway", "transient"]

_MAX_MESSAGE_CHARACTERS = 2000
_UNKNOWN_MODEL_PATTERN = re.compile(
    r"model_not_found|DeploymentNotFound|no endpoints found|(invalid|unknown|no such|not a valid) model"
    r"|\bmodel\b.*(not found|not exist|not available)",
    re.IGNORECASE,
)


class InvalidResponseError(Exception):
    """HTTP 200 with a body that is not a response of the probed API."""


class InBandError(Exception):
    """HTTP 200 with an error in the body. `args[0]` is that error."""


class NotStreamedError(Exception):
    """A non-streaming response to a streaming request."""


@dataclass(frozen=True, kw_only=True)
class Failure:
    message: str
    scope: FailureScope
    server_message: str = ""  # the error's `param` and `message`, unredacted
    retry_after_seconds: float = 0


def classify_error(error: Exception, redactor: Redactor, model: str, timeout_seconds: float) -> Failure:
    target = redactor.target
    if isinstance(error, openai.APIStatusError):
        return _classify_status_error(error, redactor, model)
    chain = _get_cause_chain(error)
    if any("Timeout" in type(cause).__name__ for cause in chain):
        message = (
            f"timed out: {target.display_url} sent no complete response in {timeout_seconds:g} s (--timeout)."
        )
        return Failure(message=message, scope="gateway")
    if isinstance(error, openai.APIConnectionError):
        detail = _format_detail(str(chain[-1]) or type(chain[-1]).__name__, redactor)
        return Failure(message=f"the connection to {target.display_url} failed{detail}", scope="gateway")
    if isinstance(error, NotStreamedError):
        return Failure(message="the server does not stream.", scope="request", server_message="stream")
    if isinstance(error, InvalidResponseError):
        api = "an Anthropic-compatible API" if target.is_messages_api else "an OpenAI-compatible API"
        message = f"{target.display_url} did not respond as {api}. {_format_url_hint(target)}"
        return Failure(message=message, scope="gateway")
    if isinstance(error, openai.APIError | InBandError):
        body = error.body if isinstance(error, openai.APIError) else error.args[0]
        detail = _format_detail(_extract_message(body), redactor)
        return Failure(message=f"the gateway sent an error under HTTP 200{detail}", scope="transient")
    detail = _format_detail(f"{type(error).__name__}: {error}", redactor)
    return Failure(message=f"the response could not be read{detail}", scope="transient")


def _classify_status_error(error: openai.APIStatusError, redactor: Redactor, model: str) -> Failure:
    target, status, text = redactor.target, error.status_code, _extract_message(error.body)
    detail = f"(HTTP {status}){_format_detail(text, redactor)}"
    if 300 <= status < 400:
        location = _format_detail(error.response.headers.get("location", "").partition("?")[0], redactor)
        message = f"{target.display_url} redirects, and redirects are not followed (HTTP {status}){location}"
        return Failure(message=message, scope="gateway")
    if status == 401 or (status == 403 and not target.api_key):
        # Omit the server's message: authentication errors echo the key in arbitrary formats.
        return Failure(message=f"{_format_auth_error(target)} (HTTP {status}).", scope="gateway")
    if status == 402 or error.code == "insufficient_quota":
        return Failure(message=f"the account is out of credit {detail}", scope="gateway")
    if status == 403:
        return Failure(
            message=f"the key is not allowed to call {sanitize_label(model)} {detail}", scope="model"
        )
    if status == 429:
        retry_after = error.response.headers.get("retry-after", "").strip()
        seconds = float(retry_after) if re.fullmatch(r"\d+(\.\d+)?", retry_after) else 1
        message = f"stopped by a rate limit {detail}"
        return Failure(message=message, scope="transient", retry_after_seconds=seconds)
    if status >= 500 or status in (408, 409):
        verb = "timed out" if status in (408, 504) else "failed"
        return Failure(message=f"the gateway {verb} {detail}", scope="transient")
    if _UNKNOWN_MODEL_PATTERN.search(f"{error.code} {text}") or (status == 404 and "model" in text.lower()):
        return Failure(
            message=f"the gateway does not serve the model {sanitize_label(model)} {detail}", scope="model"
        )
    if status in (404, 405):
        path = mask_url(urlsplit(str(error.request.url)).path)
        message = f"no endpoint at {path} {detail} {_format_url_hint(target)}"
        return Failure(message=message, scope="model")
    scope: FailureScope = "request" if status in (400, 422) else "model"
    message = f"the gateway rejected the request {detail}"
    return Failure(message=message, scope=scope, server_message=f"{error.param or ''} {text}")


def _format_auth_error(target: Target) -> str:
    if target.api_key or target.basic_auth or target.headers.keys() & {"Authorization", "X-Api-Key"}:
        return f"{target.display_url} refused the key"
    variables = target.unused_key_variables
    unused = "".join(f" {name} is for another URL, so it was not sent." for name in variables)
    return f"{target.display_url} needs a key.{unused} Pass --api-key, or set GW_KEY with GW_BASE"


def _format_url_hint(target: Target) -> str:
    if re.search(r"/v\d", target.url):
        return "Check the base URL and the model, and that the server has this API."
    return f"A base URL usually ends in /v1: try {target.display_url}/v1"


def _extract_message(body: Any) -> str:
    match body:
        case {"message": message, "metadata": {"raw": raw}}:  # OpenRouter forwards the upstream's error
            return f"{_extract_message(message)}: {_extract_message(raw)}"
        case {"loc": [*_, field_name], "msg": message}:  # FastAPI
            return f"{field_name}: {message}"
        case {"error": nested} | {"message": nested} | {"detail": nested} if nested:
            return _extract_message(nested)
        case [*items]:
            return "; ".join(map(_extract_message, items))
        case str() if body.lstrip().startswith("<"):  # HTML
            return ""
    return str(body)[:_MAX_MESSAGE_CHARACTERS] if body else ""


def _format_detail(message: str, redactor: Redactor) -> str:
    """Return `message` redacted and sanitized as a sentence suffix: ": text.", or "." if it is empty."""
    text = sanitize_label(redactor.redact_message(" ".join(message.split())[:_MAX_MESSAGE_CHARACTERS]))
    return f": {text.rstrip('.')}." if text else "."


def _get_cause_chain(error: BaseException) -> list[BaseException]:
    return [error, *_get_cause_chain(error.__cause__)] if error.__cause__ else [error]
