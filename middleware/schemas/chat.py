"""The schema of a Chat Completions request."""

from typing import Annotated, Any, Literal, NotRequired, Required

from pydantic import Field, TypeAdapter
from typing_extensions import TypedDict

from graphs.core.models import Json
from middleware.schemas.validation import FailFastList, allow_unknown_fields


@allow_unknown_fields
class _Function(TypedDict, total=False):
    name: Required[str]
    arguments: str | None
    parameters: Json | None


@allow_unknown_fields
class _Tool(TypedDict, total=False):
    function: _Function
    custom: _Function


@allow_unknown_fields
class _AllowedTools(TypedDict):
    tools: FailFastList[_Tool]


@allow_unknown_fields
class _ToolChoice(_Tool, total=False):
    allowed_tools: _AllowedTools


@allow_unknown_fields
class _ContentPart(TypedDict, total=False):
    type: Required[str]
    text: str | None


@allow_unknown_fields
class _Message(TypedDict, total=False):
    role: Required[Literal["system", "developer", "user", "assistant", "tool", "function"]]
    content: str | FailFastList[_ContentPart] | None
    tool_calls: FailFastList[_Tool] | None
    function_call: _Function | None


@allow_unknown_fields
class _JsonSchema(TypedDict, total=False):
    schema: Json | None


@allow_unknown_fields
class _ResponseFormat(TypedDict):
    type: str
    json_schema: NotRequired[_JsonSchema | None]


@allow_unknown_fields
class _StreamOptions(TypedDict, total=False):
    include_usage: bool | None


@allow_unknown_fields
class _ChatRequest(TypedDict, total=False):
    model: Required[Annotated[str, Field(min_length=1, max_length=512)]]
    messages: Required[Annotated[FailFastList[_Message], Field(min_length=1)]]
    n: Annotated[int, Field(ge=1)] | None
    stream: bool | None
    stream_options: _StreamOptions | None
    store: bool | None
    seed: int | None
    temperature: Annotated[float, Field(ge=0, le=2)] | None
    top_p: Annotated[float, Field(ge=0, le=1)] | None
    max_tokens: Annotated[int, Field(ge=-1)] | None
    max_completion_tokens: Annotated[int, Field(ge=-1)] | None
    stop: str | FailFastList[str] | None
    tools: FailFastList[_Tool] | None
    tool_choice: str | _ToolChoice | None
    functions: FailFastList[_Function] | None
    function_call: str | _Function | None
    response_format: _ResponseFormat | None
    debate: Json | None


CHAT_REQUEST: TypeAdapter[Any] = TypeAdapter(_ChatRequest)
