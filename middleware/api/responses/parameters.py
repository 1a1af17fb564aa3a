"""Convert Responses parameters to Chat Completions, and build the fields that are echoed."""

from graphs.core.models import Json
from graphs.core.validation import normalize_tool_choice
from middleware.api.responses.messages import select_non_null
from middleware.schemas.responses import build_unsupported_error, get_required_field

# Converted or handled by the proxy. Other fields are forwarded unchanged.
_HANDLED_FIELDS = frozenset(
    {"input", "instructions", "previous_response_id", "include", "metadata", "client_metadata"}
    | {"tools", "tool_choice", "parallel_tool_calls", "max_tool_calls", "text", "reasoning"}
    | {"max_output_tokens", "top_logprobs", "truncation", "store", "stream_options"}
    | {"background", "conversation", "prompt", "context_management", "moderation"}
)
_HOSTED_TOOL_FIELDS = ("defer_loading", "output_schema")

# Echoed in the response when the request omits them.
_DEFAULTS: Json = {
    "instructions": None,
    "previous_response_id": None,
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "max_output_tokens": None,
    "max_tool_calls": None,
    "temperature": 1.0,
    "top_p": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
    "top_logprobs": 0,
    "metadata": {},
    "safety_identifier": None,
    "prompt_cache_key": None,
}


def build_chat_request(body: Json, messages: list[Json]) -> Json:
    if body.get("instructions"):
        messages = [{"role": "system", "content": body["instructions"]}, *messages]
    text = body.get("text") or {}
    include_logprobs = body.get("top_logprobs") or (
        "message.output_text.logprobs" in (body.get("include") or ())
    )
    chat_parameters = {
        "messages": messages,
        "response_format": _convert_format(text.get("format")),
        "verbosity": text.get("verbosity"),
        "reasoning_effort": (body.get("reasoning") or {}).get("effort"),
        "max_completion_tokens": body.get("max_output_tokens"),
        "logprobs": True if include_logprobs else None,
        "top_logprobs": body.get("top_logprobs") or None,
        # `store: true` would make the backend store every agent's call.
        "store": False if body.get("store") is False else None,
        **_convert_tool_fields(body),
    }
    other_fields = {key: value for key, value in body.items() if key not in _HANDLED_FIELDS}
    return {**other_fields, **select_non_null(chat_parameters, *chat_parameters)}


def _convert_format(text_format: Json | None) -> Json | None:
    if text_format is None or text_format["type"] == "text":
        return None
    if text_format["type"] == "json_object":
        return {"type": "json_object"}
    schema = {
        name: get_required_field(text_format, name, "text.format") for name in ("name", "schema")
    }
    return {
        "type": "json_schema",
        "json_schema": schema | select_non_null(text_format, "description", "strict"),
    }


def _convert_tool_fields(body: Json) -> Json:
    tools = [
        _convert_tool(tool, f"tools[{index}]") for index, tool in enumerate(body.get("tools") or ())
    ]
    choice = _convert_tool_choice(body.get("tool_choice"))
    if not tools:
        # Chat Completions rejects `tool_choice` without tools; forward it only if it forces a call.
        return {} if choice in ("auto", "none") else {"tool_choice": choice}
    return {"tools": tools, "tool_choice": choice, **select_non_null(body, "parallel_tool_calls")}


def _convert_tool(tool: Json, param_path: str) -> Json:
    tool_type = tool["type"]
    if tool_type not in ("function", "custom"):
        raise build_unsupported_error(f"{param_path}.type", f"The tool type {tool_type[:50]!r}")
    for field in _HOSTED_TOOL_FIELDS:
        if tool.get(field):
            raise build_unsupported_error(f"{param_path}.{field}", f"A tool's `{field}`")
    if tool.get("allowed_callers") not in (None, ["direct"]):
        raise build_unsupported_error(f"{param_path}.allowed_callers", "A tool's `allowed_callers`")
    definition = {"name": get_required_field(tool, "name", param_path)}
    definition |= select_non_null(tool, "description", "parameters", "strict", "format")
    if definition.get("format", {}).get("type") == "grammar":
        grammar = select_non_null(tool["format"], "syntax", "definition")
        definition["format"] = {"type": "grammar", "grammar": grammar}
    return {"type": tool_type, tool_type: definition}


def _convert_tool_choice(choice: str | Json | None) -> str | Json | None:
    choice = choice and normalize_tool_choice(choice)
    if not isinstance(choice, dict):
        return choice
    if choice["type"] != "allowed_tools":
        return _convert_tool(choice, "tool_choice")
    tools = [
        _convert_tool(tool, f"tool_choice.tools[{index}]")
        for index, tool in enumerate(get_required_field(choice, "tools", "tool_choice"))
    ]
    allowed_tools = {"mode": get_required_field(choice, "mode", "tool_choice"), "tools": tools}
    return {"type": "allowed_tools", "allowed_tools": allowed_tools}


def build_echoed_fields(body: Json) -> Json:
    """Return the response fields that repeat the request's parameters."""
    function_defaults = {"description": None, "parameters": None, "strict": None}
    tools = body.get("tools") or ()
    text = select_non_null(body.get("text") or {}, "format", "verbosity")
    return {
        **_DEFAULTS,
        **select_non_null(body, *_DEFAULTS, "user"),
        "tools": [
            {**function_defaults, **tool} if tool["type"] == "function" else tool for tool in tools
        ],
        "text": {"format": {"type": "text"}, **text},
        "reasoning": {"effort": None, "summary": None, **(body.get("reasoning") or {})},
        # The proxy never truncates a conversation; one that is too long is an error.
        "truncation": "disabled",
        "background": False,
        "service_tier": "default",
    }
