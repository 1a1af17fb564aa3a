"""The schema of a Responses request, and the errors for unsupported features."""

from typing import Annotated, Any, Literal, Required

from pydantic import Field, TypeAdapter
from typing_extensions import TypedDict

from graphs.core.models import Json
from middleware.errors import ApiError
from middleware.schemas.validation import FailFastList, allow_unknown_fields, validate_body

# These need server-side features of OpenAI, or exist only in Chat Completions.
_UNSUPPORTED_FIELDS = (
    *("background", "conversation", "prompt", "context_management", "moderation"),
    *("messages", "n", "functions", "function_call", "modalities", "audio"),
)


@allow_unknown_fields
class _ContentPart(TypedDict, total=False):
    type: Required[str]
    text: str | None
    refusal: str | None
    image_url: str | None


@allow_unknown_fields
class _InputItem(TypedDict, total=False):
    type: str | None
    id: str | None
    role: Literal["system", "developer", "user", "assistant"]
    content: str | FailFastList[_ContentPart] | None
    summary: FailFastList[_ContentPart] | None
    encrypted_content: str | None
    call_id: str | None
    name: str | None
    arguments: str
    input: str


@allow_unknown_fields
class _ToolOutput(TypedDict):
    output: str | FailFastList[_ContentPart]


@allow_unknown_fields
class _Tool(TypedDict, total=False):
    type: Required[str]
    name: str
    description: str | None
    parameters: Json | None
    strict: bool | None
    format: Json | None


@allow_unknown_fields
class _ToolChoice(_Tool, total=False):
    mode: Literal["auto", "required"]
    tools: FailFastList[_Tool]


@allow_unknown_fields
class _TextFormat(TypedDict, total=False):
    type: Required[Literal["text", "json_object", "json_schema"]]
    name: str
    schema: Json


@allow_unknown_fields
class _Text(TypedDict, total=False):
    format: _TextFormat | None
    verbosity: str | None


@allow_unknown_fields
class _Reasoning(TypedDict, total=False):
    effort: str | None
    mode: str | None


@allow_unknown_fields
class _Request(TypedDict, total=False):
    model: Required[str]
    input: str | FailFastList[_InputItem] | None
    instructions: str | None
    previous_response_id: Annotated[str, Field(max_length=200)] | None
    tools: FailFastList[_Tool] | None
    tool_choice: Literal["none", "auto", "required"] | _ToolChoice | None
    parallel_tool_calls: bool | None
    text: _Text | None
    reasoning: _Reasoning | None
    include: FailFastList[str] | None
    max_output_tokens: Annotated[int, Field(ge=1)] | None
    top_logprobs: Annotated[int, Field(ge=0, le=20)] | None
    metadata: Annotated[dict[str, str], Field(fail_fast=True)] | None
    store: bool | None


_REQUEST_ADAPTER: TypeAdapter[Any] = TypeAdapter(_Request)
_TOOL_OUTPUT_ADAPTER: TypeAdapter[Any] = TypeAdapter(_ToolOutput)


def validate_responses_request(body: Json) -> None:
    for field in _UNSUPPORTED_FIELDS:
        if body.get(field):
            raise build_unsupported_error(field, f"`{field}`")
    validate_body(_REQUEST_ADAPTER, body)
    if (mode := (body.get("reasoning") or {}).get("mode")) not in (None, "standard"):
        raise build_unsupported_error("reasoning.mode", f"The reasoning mode {mode[:50]!r}")


def get_tool_output(item: Json, param_path: str) -> str | list[Json]:
    """Validate and return `output`. The request schema omits it, as hosted tools' differ."""
    try:
        _TOOL_OUTPUT_ADAPTER.validate_python(item)
    except ValueError:
        message = f"'{param_path}.output' must be text or a list of content parts."
        raise ApiError(400, message, param=f"{param_path}.output", code="invalid_value") from None
    output: str | list[Json] = item["output"]
    return output


def get_required_field(fields: Json, name: str, param_path: str) -> Any:
    if fields.get(name) is None:
        param = f"{param_path}.{name}"
        message = f"Missing required parameter: {param!r}."
        raise ApiError(400, message, param=param, code="missing_required_parameter")
    return fields[name]


def build_unsupported_error(param: str, feature: str) -> ApiError:
    message = (
        f"{feature} is not supported by this proxy's Responses API, which debates through Chat "
        "Completions. Send this request to the model's own server."
    )
    return ApiError(400, message, param=param, code="unsupported_parameter")
