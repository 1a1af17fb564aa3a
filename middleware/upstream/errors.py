"""Convert backend failures to `ModelError`s that are safe to return to a client."""

import re
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from typing import Any

import orjson

from graphs.core.models import CONTEXT_OVERFLOW, Json, ModelError
from middleware.upstream.error_rules import KEY_REJECTED, classify_error

_KEY_REJECTED_PATTERN = re.compile(
    r"\b(?:invalid|incorrect|valid|missing|your) (?:x-)?api[ _-]?key\b(?!['\"`])"
    r"|\bapi key (?:is |was |has )?(?:not valid|not found|invalid|expired|revoked|disabled)",
    re.IGNORECASE,
)
_MAX_MESSAGE_LENGTH = 2000
# Gateways wrap the errors of other gateways.
_MAX_NESTING_DEPTH = 6
_MAX_VALIDATION_ERRORS = 5
# A shorter secret, such as the placeholder "x", is redacted only where it is a whole word.
_MIN_SUBSTRING_SECRET_LENGTH = 8


def parse_error_response(
    status: int, body: Any, headers: Mapping[str, str], operator_secrets: Iterable[str]
) -> ModelError:
    """`operator_secrets` are the configured credentials that the call used; they are redacted."""
    details = _extract_error_details(body)
    message = details.get("message")
    if not isinstance(message, str) or not message:
        message = f"The upstream answered with status {status}."
    secrets = list(operator_secrets)
    # Gemini rejects a key with a 400, and others with a 403.
    is_key_error = (
        status in (400, 403) and not details.get("param") and _KEY_REJECTED_PATTERN.search(message)
    )
    if secrets and (status == 401 or is_key_error):
        return ModelError(502, "The upstream rejected the proxy's own key.", code=KEY_REJECTED)

    def sanitize_field(value: Any) -> str | None:
        if not isinstance(value, str):
            return None
        for secret in secrets:
            value = _redact_secret(secret, value)
        return str(value[:_MAX_MESSAGE_LENGTH])

    retry_after = _parse_retry_after(headers)
    error = ModelError(
        status if 400 <= status < 600 else 502,
        sanitize_field(message) or "",
        code=sanitize_field(details.get("code")) or sanitize_field(details.get("cause_code")),
        param=sanitize_field(details.get("param")),
        error_type=sanitize_field(details.get("type")),
        retry_after=_parse_retry_delay(details) if retry_after is None else retry_after,
    )
    if classify_error(error) == "context_overflow":
        error.code = CONTEXT_OVERFLOW
    return error


def _redact_secret(secret: str, text: str) -> str:
    if len(secret) >= _MIN_SUBSTRING_SECRET_LENGTH:
        return text.replace(secret, "[hidden]")
    return re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "[hidden]", text)


def parse_embedded_error(error: Any, operator_secrets: Iterable[str]) -> ModelError:
    """Parse an error sent with HTTP 200, whose `code` field may contain the actual status."""
    code = _extract_error_details(error).get("code")
    return parse_error_response(code if isinstance(code, int) else 502, error, {}, operator_secrets)


def build_unreadable_error(
    message: str = "The upstream's response is incomplete or is not a chat completion.",
) -> ModelError:
    return ModelError(502, message, code="upstream_unreadable")


def _extract_error_details(body: Any, depth: int = 0) -> Json:
    """Return the fields of the error in `body`, with nested errors flattened into `message`."""
    if depth > _MAX_NESTING_DEPTH:
        return {}
    if isinstance(body, str):
        return _parse_error_text(body, depth)
    if isinstance(body, list) and body:
        if isinstance(body[0], dict) and "msg" in body[0]:
            return {"message": _format_validation_errors(body)}
        return _extract_error_details(body[0], depth + 1)
    if not isinstance(body, dict):
        return {}
    if isinstance(body.get("error"), dict):
        return _extract_error_details(body["error"], depth + 1)
    message_value = body.get("message") or body.get("error") or body.get("detail")
    cause = _extract_error_details(message_value, depth + 1)
    if isinstance(message_value, dict) and not cause.get("message"):
        cause["message"] = orjson.dumps(message_value).decode()
    messages = [cause.get("message")]
    # OpenRouter's own message is only "Provider returned error".
    if isinstance(metadata := body.get("metadata"), dict) and metadata.get("raw"):
        cause = _extract_error_details(metadata["raw"], depth + 1)
        messages.append(cause.get("message"))
    details = {**cause, **{key: value for key, value in body.items() if value is not None}}
    if isinstance(cause.get("code"), str):
        details["cause_code"] = cause["code"]
    return {**details, "message": ": ".join(filter(None, messages))}


def _parse_error_text(text: str, depth: int) -> Json:
    document = text.strip().removeprefix("data:").lstrip()
    if document.startswith(("{", "[")):
        with suppress(orjson.JSONDecodeError):
            details = _extract_error_details(orjson.loads(document), depth + 1)
            return {**details, "message": details.get("message") or text}
    # Discard HTML error pages from gateways. DashScope's messages start with "<400>".
    return {} if re.match(r"<[!?a-zA-Z]", document) else {"message": text}


def _format_validation_errors(errors: list[Any]) -> str:
    """Format Pydantic's errors without their `input`, which repeats the request."""
    lines = []
    for error in errors[:_MAX_VALIDATION_ERRORS]:
        if isinstance(error, dict):
            location = error.get("loc")
            path = ".".join(map(str, location)) if isinstance(location, list) else ""
            lines.append(f"{path}: {error.get('msg')}" if path else str(error.get("msg")))
    return "; ".join(lines)


def _parse_retry_delay(details: Json) -> float | None:
    """Parse Google's `RetryInfo`, whose `retryDelay` is a duration such as "1.5s"."""
    items = details.get("details")
    for item in items if isinstance(items, list) else ():
        delay = item.get("retryDelay") if isinstance(item, dict) else None
        if isinstance(delay, str) and re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?s", delay):
            return float(delay[:-1])
    return None


def _parse_retry_after(headers: Mapping[str, str]) -> float | None:
    for name, seconds_per_unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", headers.get(name, "")):
            return float(headers[name]) * seconds_per_unit
    date = parsedate_tz(headers.get("retry-after", ""))
    try:
        return max(0.0, mktime_tz(date) - time.time()) if date else None
    except (ValueError, OverflowError):
        return None
