"""Validate a request body against a schema, and report the first error as a 400."""

from typing import Annotated, Any, TypeVar

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config

from graphs.core.models import Json
from middleware.errors import ApiError

# Validate only the fields that the proxy reads; the backend validates the others.
allow_unknown_fields = with_config(ConfigDict(extra="ignore", strict=True))

T = TypeVar("T")
# Stop at the first invalid item; otherwise a long list produces one large error per item.
FailFastList = Annotated[list[T], Field(fail_fast=True)]


def validate_body(adapter: TypeAdapter[Any], body: Json) -> None:
    """Raise a 400 that names the first invalid field, without quoting its value."""
    try:
        adapter.validate_python(body)
    except ValidationError as error:
        errors = error.errors(include_input=False, include_url=False)
        # For a union, report the member whose error is nested deepest: the closest match.
        details = max(errors[:4], key=lambda details: len(details["loc"]))
        param = _format_param_path(body, details["loc"], details["type"] == "missing")
        if details["type"] == "missing":
            message, code = f"Missing required parameter: {param!r}.", "missing_required_parameter"
        else:
            message, code = f"Invalid value for {param!r}: {details['msg']}.", "invalid_value"
        raise ApiError(400, message, param=param, code=code) from None


def _format_param_path(value: Any, location: tuple[int | str, ...], is_missing: bool) -> str:
    """Format `location` as `messages[0].role`, omitting pydantic's union member names."""
    path = ""
    for segment in location:
        if isinstance(segment, int) and isinstance(value, list):
            path, value = f"{path}[{segment}]", value[segment]
        elif isinstance(value, dict) and (
            segment in value or (is_missing and segment == location[-1])
        ):
            path, value = f"{path}.{segment}", value.get(segment)
    return path.lstrip(".")[:200]
