"""Round-trip a backend's reasoning and signatures through the client in `encrypted_content`.

Clients resend that field unchanged. It is base64-encoded, not encrypted: it holds only fields
that a Chat Completions client would receive and could send in plain text.
"""

import base64

from graphs.core.models import Json
from middleware.api.body import parse_json_object
from middleware.errors import ApiError
from middleware.settings.schema import Limits
from middleware.stores.serialization import decode_record, encode_record

_PREFIX = "debate-proxy:"
_LIMITS = Limits()

# Output items have their own fields for these.
_STANDARD_FIELDS = frozenset(
    {"role", "content", "refusal", "annotations", "tool_calls"}
    | {"index", "id", "type", "function", "custom"}
)


def get_extra_fields(message_or_call: Json) -> Json:
    return {
        key: item for key, item in message_or_call.items() if item and key not in _STANDARD_FIELDS
    }


def encode_extra_fields(message: Json, calls: dict[str, Json]) -> str:
    """Encode the extra fields of an assistant `message` and of its `calls`, keyed by call id."""
    return _PREFIX + base64.b64encode(encode_record({"message": message, "calls": calls})).decode()


def decode_extra_fields(text: str, param_path: str) -> tuple[Json, dict[str, Json]]:
    """Invert `encode_extra_fields`. Another server's `encrypted_content` yields no fields."""
    if not text.startswith(_PREFIX):
        return {}, {}
    try:
        content = base64.b64decode(text.removeprefix(_PREFIX))
        # The request body's nesting check does not cover JSON inside a string.
        parse_json_object(content, _LIMITS)
        record = decode_record(content, message=dict, calls=dict)
    except (ValueError, ApiError):
        record = None
    if record is None or not all(isinstance(call, dict) for call in record["calls"].values()):
        param = f"{param_path}.encrypted_content"
        raise ApiError(
            400, f"{param!r} is malformed.", param=param, code="invalid_encrypted_content"
        )
    calls = {call_id: get_extra_fields(fields) for call_id, fields in record["calls"].items()}
    return get_extra_fields(record["message"]), calls
