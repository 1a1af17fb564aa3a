"""Backend profiles, which adapt a request to the fields that one backend supports."""

from fnmatch import fnmatchcase
from functools import cached_property
from importlib.resources import files
from typing import Any, Literal
from urllib.parse import urlsplit

import orjson
import yaml
from pydantic import field_validator

from graphs.core.model_spec import SettingsModel
from graphs.core.models import Json
from graphs.core.validation import get_tool_definition, normalize_tool_choice
from middleware.settings.message_transforms import MESSAGE_TRANSFORMS

ToolChoice = Literal["auto", "none", "required", "function", "allowed_tools"]
JsonFormat = Literal["json_object", "json_schema"]

_TOOL_CALL_INSTRUCTION = "Answer by calling one of your tools."
_JSON_INSTRUCTION = "Write your final reply as JSON alone, with no code fence and no other text."


class Profile(SettingsModel):
    # Selects the profile for base URLs on these hosts (globs), their subdomains, or these ports.
    hosts: list[str] = []
    ports: list[int] = []
    # Appended to a base URL that has no path.
    base_path: str = ""
    # The header for the raw API key. By default the key is sent as a bearer token.
    key_header: str | None = None
    # Whether the backend accepts `stream_options.include_usage`.
    stream_usage: bool = True
    # Whether every call is streamed, because some of the backend's models accept no other.
    streams_only: bool = False

    # The provider's ID in genai-prices, for a `base_url` that it does not recognize.
    price_provider: str | None = None
    # Whether `usage` contains the cost of each call.
    reports_cost: bool = False
    # Whether the backend serves the operator's own weights, to which no list price applies.
    is_self_hosted: bool = False

    # An allowlist of request fields, for a backend that rejects unknown fields.
    only: frozenset[str] | None = None
    # Request fields that the backend rejects.
    drop: frozenset[str] = frozenset()
    # Maps an OpenAI request field to the backend's name for it.
    rename: dict[str, str] = {}

    # `only` and `drop` for message fields.
    only_in_messages: frozenset[str] | None = None
    drop_from_messages: frozenset[str] = frozenset()
    # Message fields to copy to a second name, which the backend reads.
    copy_in_messages: dict[str, str] = {}
    # Fields that the backend requires in every assistant message, including the proxy's.
    assistant_defaults: Json = {}
    developer_role: str = "developer"
    # Keys of `MESSAGE_TRANSFORMS`, applied in this order after all other changes.
    message_transforms: tuple[str, ...] = ()

    # Values that the backend ignores or rejects. They are emulated with a prompt or fewer tools.
    lacks_tool_choices: frozenset[ToolChoice] = frozenset()
    lacks_formats: frozenset[JsonFormat] = frozenset()

    @field_validator("message_transforms")
    @classmethod
    def _validate_transforms(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if unknown_names := set(names) - MESSAGE_TRANSFORMS.keys():
            raise ValueError(f"unknown transforms: {', '.join(sorted(unknown_names))}")
        return names

    def complete_url(self, base_url: str) -> str:
        has_path = urlsplit(base_url).path.strip("/")
        return base_url if has_path else base_url.rstrip("/") + self.base_path

    def adapt_request(self, body: Json) -> Json:
        """Return a copy of `body` adapted to this backend. Null fields are always omitted."""
        adapted_body = {
            key: value
            for key, value in body.items()
            if value is not None and key not in self.drop and (not self.only or key in self.only)
        }
        for source_field, target_field in self.rename.items():
            if source_field in adapted_body:
                adapted_body.setdefault(target_field, adapted_body.pop(source_field))
        if self._changes_messages:
            adapted_body["messages"] = [
                self._adapt_message(message) for message in body["messages"]
            ]
        if "tool_choice" in adapted_body:
            adapted_body["tool_choice"] = normalize_tool_choice(adapted_body["tool_choice"])
            if self.lacks_tool_choices and adapted_body.get("tools"):
                self._adapt_tool_choice(adapted_body)
        if adapted_body.get("response_format", {}).get("type") in self.lacks_formats:
            self._adapt_response_format(adapted_body)
        for name in self.message_transforms:
            adapted_body["messages"] = MESSAGE_TRANSFORMS[name](adapted_body)
        return adapted_body

    @cached_property
    def _changes_messages(self) -> bool:
        filters = self.only_in_messages or self.drop_from_messages
        additions = self.copy_in_messages or self.assistant_defaults
        return bool(filters or additions) or self.developer_role != "developer"

    def _adapt_message(self, message: Json) -> Json:
        fields = {
            key: value for key, value in message.items() if value is not None or key == "content"
        }
        for source_field, target_field in self.copy_in_messages.items():
            if source_field in fields:
                fields.setdefault(target_field, fields[source_field])
        if fields["role"] == "assistant":
            fields = {**self.assistant_defaults, **fields}
        elif fields["role"] == "developer":
            fields["role"] = self.developer_role
        allowed_fields = self.only_in_messages or fields
        return {
            key: value
            for key, value in fields.items()
            if key in allowed_fields and key not in self.drop_from_messages
        }

    def _adapt_tool_choice(self, body: Json) -> None:
        """Emulate an unsupported `tool_choice` by filtering `tools` and adding an instruction."""
        choice = body.get("tool_choice")
        if isinstance(choice, dict) and str(choice.get("type")) in self.lacks_tool_choices:
            allowed_tools = choice.get("allowed_tools") or {"tools": [choice], "mode": "required"}
            names = [get_tool_definition(tool).get("name") for tool in allowed_tools["tools"]]
            # A `tool_choice` that matches no tool is left unchanged, for the backend to reject.
            if tools := [
                tool for tool in body["tools"] if get_tool_definition(tool).get("name") in names
            ]:
                body["tools"] = tools
                body["tool_choice"] = choice = allowed_tools.get("mode", "auto")
        if isinstance(choice, str) and choice in self.lacks_tool_choices:
            del body["tool_choice"]
            if choice == "required":
                _insert_instruction(body, _TOOL_CALL_INSTRUCTION)
            elif choice == "none":
                del body["tools"]
                body.pop("parallel_tool_calls", None)

    def _adapt_response_format(self, body: Json) -> None:
        schema = (body.pop("response_format").get("json_schema") or {}).get("schema")
        if "json_object" not in self.lacks_formats:
            body["response_format"] = {"type": "json_object"}
        elif "json_schema" not in self.lacks_formats:
            json_schema = {"name": "response", "schema": {"type": "object"}}
            body["response_format"] = {"type": "json_schema", "json_schema": json_schema}
        schema_json = orjson.dumps(schema or {"type": "object"}).decode()
        _insert_instruction(
            body, f"{_JSON_INSTRUCTION} It must satisfy this JSON Schema: {schema_json}"
        )


def _insert_instruction(body: Json, instruction: str) -> None:
    """Append a user message, before any assistant prefill, which must stay last."""
    messages = body["messages"]
    insert_index = len(messages) - (messages[-1]["role"] == "assistant")
    body["messages"] = [
        *messages[:insert_index],
        {"role": "user", "content": instruction},
        *messages[insert_index:],
    ]


_PROFILE_DATA: dict[str, Any] = yaml.safe_load(
    files(__package__).joinpath("profiles.yaml").read_bytes()
)
PROFILES = {name: Profile.model_validate(fields) for name, fields in _PROFILE_DATA.items()}


def resolve_profile(name: str | None, base_url: str) -> Profile:
    if name is not None:
        return PROFILES[name]
    url = urlsplit(base_url)
    for profile in PROFILES.values():
        matches_host = any(fnmatchcase(f".{url.hostname}", f"*.{host}") for host in profile.hosts)
        if matches_host or url.port in profile.ports:
            return profile
    return PROFILES["generic"]
