"""Errors in OpenRouter's format."""

from typing import Any

_MESSAGES_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


class GatewayError(Exception):
    def __init__(self, status: int, message: str, upstream: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.upstream = upstream

    def build_messages_body(self) -> dict[str, Any]:
        """Build the body or stream event of the Messages API."""
        error_type = _MESSAGES_ERROR_TYPES.get(self.status, "api_error")
        return {"type": "error", "error": {"type": error_type, "message": str(self)}}

    def build_payload(self) -> dict[str, Any]:
        metadata = {"metadata": {"provider_name": self.upstream}} if self.upstream else {}
        return {"code": self.status, "message": str(self), **metadata}
