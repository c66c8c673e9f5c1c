"""A client for Prometheus's query API. No message contains a credential."""

import base64
import gzip
import json
import re
import zlib
from collections.abc import Collection
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse
from urllib.error import HTTPError, URLError
from urllib.parse import SplitResult, unquote, urlencode
from urllib.request import HTTPRedirectHandler, Request, build_opener

import msgspec

from provider_drift._sanitize import sanitize_label
from provider_drift.cli.environment import get_environment_variable
from provider_drift.cli.errors import CommandError
from provider_drift.cli.probe.target import HIDDEN, parse_url

type Labels = dict[str, str]

_TOKEN_VARIABLE = "PROMETHEUS_BEARER_TOKEN"
_USERNAME_VARIABLE, _PASSWORD_VARIABLE = "PROMETHEUS_USERNAME", "PROMETHEUS_PASSWORD"
# A URL that is copied from the browser or from an API call ends in one of these.
_ENDPOINT_PATTERN = re.compile(r"(/api/v1)?(/query|/graph|/alerts|/targets)?/*$")


class Series(msgspec.Struct, kw_only=True, gc=False):
    """An element of a vector, with `value`, or of a matrix, with `values`. A sample is (time, value)."""

    metric: Labels
    value: tuple[float, float] = (0, 0)
    values: list[tuple[float, float]] = []


class _QueryData(msgspec.Struct):
    result: list[Series]


class _Response(msgspec.Struct):
    status: str
    data: _QueryData | list[Labels] | None = None
    error: str = ""
    warnings: list[str] = []


class _RejectRedirects(HTTPRedirectHandler):
    def redirect_request(self, *arguments: object) -> None:
        """Follow no redirect: urllib would send the credentials to the new host."""


def format_selector(name: str, labels: Labels, excluded_instances: Collection[str] = ()) -> str:
    matchers = [(f"{label}=", value) for label, value in labels.items()]
    if excluded_instances:
        # `re.escape` also escapes hyphens, which disables Prometheus's fast path for literals.
        literals = (re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", instance) for instance in excluded_instances)
        matchers.append(("instance!~", "|".join(literals)))
    return (
        f"{name}{{{','.join(prefix + json.dumps(value, ensure_ascii=False) for prefix, value in matchers)}}}"
    )


class PrometheusClient:
    def __init__(self, url: str, timeout_seconds: float) -> None:
        if not (parts := parse_url(url)):
            raise CommandError(
                "the Prometheus URL is not an http or https URL, such as http://127.0.0.1:9090."
            )
        self.origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        self.warnings: set[str] = set()
        self._api_url = f"{self.origin}{_ENDPOINT_PATTERN.sub('', parts.path)}/api/v1"
        self._timeout_seconds = timeout_seconds
        self._authorization, self._secrets = _read_credentials(parts)
        self._opener = build_opener(_RejectRedirects)

    def run_query(self, query: str, unix_time: int) -> list[Series]:
        return self._call_api("query", {"query": query, "time": unix_time}, _QueryData).result

    def list_series(self, selector: str, start_time: int, end_time: int) -> list[Labels]:
        """Return the series that may have a sample between the two times. The server reads only its index."""
        return self._call_api("series", {"match[]": selector, "start": start_time, "end": end_time}, list)

    def _call_api[T](self, endpoint: str, form: dict[str, object], data_type: type[T]) -> T:
        status, body = self._post_form(endpoint, form)
        try:
            response = msgspec.json.decode(body, type=_Response, strict=False)
        except msgspec.DecodeError, UnicodeDecodeError:
            response = _Response(status="")
        if status == HTTPStatus.OK and response.status == "success" and isinstance(response.data, data_type):
            self.warnings.update(map(self._redact_text, response.warnings))
            return response.data
        raise CommandError(f"{self.origin} {self._describe_failure(status, response.error)}")

    def _post_form(self, endpoint: str, form: dict[str, object]) -> tuple[int, bytes]:
        headers = {"Accept-Encoding": "gzip"}
        if self._authorization:
            headers["Authorization"] = self._authorization
        try:
            request = Request(
                f"{self._api_url}/{endpoint}", urlencode(form, errors="replace").encode(), headers
            )
            response: HTTPResponse | HTTPError
            try:
                response = self._opener.open(request, timeout=self._timeout_seconds)
            except HTTPError as error:
                response = error
            with response:
                body = response.read()
                is_compressed = response.headers.get("Content-Encoding") == "gzip"
                return response.status or 0, gzip.decompress(body) if is_compressed else body
        except (OSError, HTTPException, EOFError, UnicodeError, zlib.error) as error:
            reason = error.reason if isinstance(error, URLError) else error
            if isinstance(reason, TimeoutError):
                raise CommandError(
                    f"{self.origin} did not respond within {self._timeout_seconds:g} s; raise --timeout."
                ) from None
            detail = getattr(reason, "strerror", None) or type(reason).__name__
            raise CommandError(f"cannot query {self.origin}: {self._redact_text(detail)}.") from None

    def _describe_failure(self, status: int, error_text: str) -> str:
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            problem = "rejected the credentials" if self._authorization else "requires credentials"
            return (
                f"{problem} (HTTP {status}): "
                f"set {_TOKEN_VARIABLE}, or {_USERNAME_VARIABLE} and {_PASSWORD_VARIABLE}."
            )
        if error_text:
            return f"refused a query (HTTP {status}): {self._redact_text(error_text)}"
        if HTTPStatus.MULTIPLE_CHOICES <= status < HTTPStatus.BAD_REQUEST:
            return f"redirects the query (HTTP {status}), perhaps to a login page: pass the API's own URL."
        if status in (HTTPStatus.OK, HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED):
            return f"has no Prometheus API at this URL (HTTP {status}): check the port and the path."
        return f"refused a query (HTTP {status})."

    def _redact_text(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, HIDDEN)
        return sanitize_label(text) or ""


def _read_credentials(url: SplitResult) -> tuple[str | None, list[str]]:
    """Return the value of the Authorization header, and the strings that must not be printed."""
    token = re.sub(r"(?i)^bearer\s+", "", get_environment_variable(_TOKEN_VARIABLE))
    username = unquote(url.username or "") or get_environment_variable(_USERNAME_VARIABLE)
    password = unquote(url.password or "") or get_environment_variable(_PASSWORD_VARIABLE)
    if token and (username or password):
        raise CommandError(f"both {_TOKEN_VARIABLE} and a username or password are set; use only one.")
    if token:
        if not re.fullmatch(r"[!-~]+", token):
            raise CommandError(f"{_TOKEN_VARIABLE} contains whitespace or a character that is not ASCII.")
        return f"Bearer {token}", [token]
    if not (username or password):
        return None, []
    encoded = base64.b64encode(f"{username}:{password}".encode(errors="surrogateescape")).decode()
    return f"Basic {encoded}", [encoded, password or username]
