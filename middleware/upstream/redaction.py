"""Describe an upstream error for the log, without the request text that its message may quote."""

import re
from collections.abc import Iterable

import orjson

from graphs.core.models import Json, ModelError
from middleware.upstream.error_rules import classify_error

_MAX_DESCRIPTION_LENGTH = 300
# Searching a larger request for each word would block the event loop.
_MAX_SEARCHED_BYTES = 2**20
_REDACTED = "…"
# A word, or an escape sequence that may encode a part of one.
_TOKEN_PATTERN = re.compile(r"\\+(?:u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|[nrt])|&#?\w+;|\w+")
# llama.cpp, Ollama and Groq quote the model's output after these markers.
_OUTPUT_PATTERN = re.compile(r"(at pos \d+|raw=|failed_generation|last read).*", re.DOTALL)
# Words that reveal nothing about a request, and that error messages need to be readable.
_GENERIC_WORDS = frozenset(
    """a an the and or not no is are was be been has have can cannot could must may of to in on at
    for from with by as it this that you your please try again later too only error failed invalid
    request response model message messages content role user assistant system tool tools type
    token tokens limit rate maximum length context input output parameter provider returned
    upstream connection server""".split()  # noqa: SIM905
)
# The proxy writes the messages of these errors.
_PROXY_ERROR_CODES = frozenset(
    {"upstream_timeout", "upstream_unreachable", "upstream_key_rejected"}
)


def describe_error(error: ModelError, body: Json, secrets: Iterable[str | None]) -> str:
    """Return the status, kind and message of `error`, without any word of `body` or `secrets`."""
    summary = f"{error.status} {classify_error(error)}"
    if error.code in _PROXY_ERROR_CODES:
        return f"{summary}: {error.message}"
    request_json = orjson.dumps([[*body.values()], [*secrets]])
    # A 401 may quote a masked key.
    if error.status == 401 or len(request_json) > _MAX_SEARCHED_BYTES:
        return summary
    request_text = request_json.decode().lower()

    def redact_token(match: re.Match[str]) -> str:
        token = match[0].lower()
        # A substring test also catches a word that the upstream truncated.
        is_private = token[0] in "\\&" or (token not in _GENERIC_WORDS and token in request_text)
        return _REDACTED if is_private else match[0]

    message = f"{error.message} ({error.code})" if error.code else error.message
    message = _OUTPUT_PATTERN.sub(r"\1", message[:_MAX_DESCRIPTION_LENGTH])
    message = _TOKEN_PATTERN.sub(redact_token, message)
    return f"{summary}: {re.sub(rf'{_REDACTED}(?:[^0-9A-Za-z]*{_REDACTED})+', _REDACTED, message)}"
