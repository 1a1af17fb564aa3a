"""The middleware's branch of the exception tree. Every message is safe to show to the caller."""

from collections.abc import Mapping
from typing import Any, Unpack

from graphs.core.errors import DebateProxyError, ErrorFields, StatusError


class ProxyError(DebateProxyError):
    """An expected failure in the middleware."""


class SettingsError(ProxyError):
    """The settings are invalid."""


class ApiError(StatusError, ProxyError):
    """An HTTP error response, in the format of the OpenAI API."""

    def __init__(
        self,
        status: int,
        message: str,
        *,
        headers: Mapping[str, str] | None = None,
        **fields: Unpack[ErrorFields],
    ) -> None:
        super().__init__(status, message, **fields)
        self.error_type = self.error_type or _get_error_type(status)
        self.headers = dict(headers or {})

    def to_error_body(self) -> dict[str, Any]:
        error = {
            "message": self.message,
            "type": self.error_type,
            "param": self.param,
            "code": self.code,
        }
        return {"error": error}


def _get_error_type(status: int) -> str:
    if status == 429:
        return "rate_limit_error"
    return "server_error" if status >= 500 else "invalid_request_error"
