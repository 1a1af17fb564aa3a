"""The versioned JSON encoding of stored records."""

from typing import Any

import orjson

FORMAT_VERSION = 1


def encode_record(record: dict[str, Any]) -> bytes:
    return orjson.dumps({"version": FORMAT_VERSION, **record})


def decode_record(value: bytes | None, **field_types: type) -> dict[str, Any] | None:
    """Return None if `value` is invalid JSON, has another version, or violates `field_types`."""
    try:
        record = orjson.loads(value) if value else None
    except orjson.JSONDecodeError:
        return None
    if not isinstance(record, dict) or record.pop("version", None) != FORMAT_VERSION:
        return None
    is_valid = all(
        isinstance(record.get(field), field_type) for field, field_type in field_types.items()
    )
    return record if is_valid else None
