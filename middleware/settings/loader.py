"""Load settings from a YAML file and environment variables."""

import difflib
import os
import re
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from graphs.core.model_spec import ModelSpec, SettingsModel
from graphs.registry import PROTOCOLS
from middleware.errors import SettingsError
from middleware.settings.endpoint import Endpoint
from middleware.settings.schema import DEFAULT_ENDPOINT, Key, Limits, Price, Settings, Upstream

_VARIABLE_PATTERN = re.compile(r"\$\$\{|\$\{(\w+)(?::-([^}]*))?\}")


def load_settings(
    path: Path | None,
    *,
    model: str | None = None,
    local: Mapping[str, Any] | None = None,
    environ: Mapping[str, str] = os.environ,
) -> Settings:
    """Load `path`, taking the settings that it omits from `environ`.

    `local` is the upstream to use if neither defines one; without it, `upstreams` may be empty.
    `model` is the default for endpoints that set no model.
    """
    source = str(path) if path else "the environment"
    data = _expand_variables(_read_yaml(path), [], source, environ) if path else {}
    data = {key: value for key, value in data.items() if value is not None}
    if not data.get("upstreams"):
        data["upstreams"] = _read_upstream_from_environment(environ) or (
            {"local": local} if local else {}
        )
    for key, name in (("redis_url", "REDIS_URL"), ("state_dir", "DEBATE_PROXY_STATE_DIR")):
        if environ.get(name):
            data.setdefault(key, environ[name])
    if environ.get("DEBATE_PROXY_KEY") and not data.get("keys"):
        data["keys"] = {"default": {"key": environ["DEBATE_PROXY_KEY"]}}
    try:
        settings = Settings.model_validate(data)
    except ValidationError as error:
        raise SettingsError(
            "\n".join(f"{source}: {line}" for line in format_validation_errors(error))
        ) from None
    return _apply_default_model(settings, model) if model else settings


def _read_upstream_from_environment(environ: Mapping[str, str]) -> dict[str, Any]:
    variable_names = {"base_url": "OPENAI_BASE_URL", "api_key": "OPENAI_API_KEY"}
    upstream = {key: environ[name] for key, name in variable_names.items() if environ.get(name)}
    return {DEFAULT_ENDPOINT: upstream} if upstream else {}


def _apply_default_model(settings: Settings, model: str) -> Settings:
    endpoints = {}
    for name, endpoint in settings.endpoints.items():
        debate = endpoint.debate.model_copy(update={"model": endpoint.debate.model or model})
        endpoints[name] = endpoint.model_copy(update={"debate": debate})
    return settings.model_copy(update={"endpoints": endpoints})


class _UniqueKeyLoader(yaml.SafeLoader):
    """Rejects duplicate keys. PyYAML keeps the last, silently dropping an endpoint or a key."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen_keys = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen_keys:
                    problem = f"the key {key.value!r} appears twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen_keys.add(key.value)
        return super().construct_mapping(node, deep)


# Parse timestamps as strings, as in `api-version: 2024-10-21`. No setting is a date.
_UniqueKeyLoader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def _read_yaml(path: Path) -> dict[Any, Any]:
    try:
        data = yaml.load(path.read_bytes(), _UniqueKeyLoader)
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        # PyYAML's message quotes the line, which may contain a secret.
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise SettingsError(f"{path}{line}: not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError):
        raise SettingsError(f"{path}: not valid YAML; is it saved as UTF-8?") from None
    if not isinstance(data, dict | None):
        raise SettingsError(f"{path}: must be a mapping, with keys such as upstreams and endpoints")
    return data or {}


def _expand_variables(
    value: Any, key_path: list[Any], source: str, environ: Mapping[str, str]
) -> Any:
    """Expand `${NAME}` and `${NAME:-default}` after parsing, so a value cannot inject keys."""

    def substitute_variable(match: re.Match[str]) -> str:
        name, default = match.groups()
        if name is None:
            return "${"
        if environ.get(name):
            return environ[name]
        if default is None:
            location = ".".join(map(str, key_path))
            raise SettingsError(f"{source}: {location}: the variable {name} is not set")
        return default

    if isinstance(value, dict):
        return {
            key: _expand_variables(item, [*key_path, key], source, environ)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [
            _expand_variables(item, [*key_path, index], source, environ)
            for index, item in enumerate(value)
        ]
    return _VARIABLE_PATTERN.sub(substitute_variable, value) if isinstance(value, str) else value


def format_validation_errors(error: ValidationError) -> list[str]:
    """Return one line per error, with its key but not its value, which may be a secret."""
    lines = []
    for detail in error.errors():
        message = detail["msg"].removeprefix("Value error, ")
        if detail["type"] == "extra_forbidden":
            message = "unknown key" + _suggest_key(str(detail["loc"][-1]))
        elif detail["type"] == "string_type" and isinstance(detail["input"], int | float):
            message = "must be text, so put it in quotes"
        location = ".".join(map(str, detail["loc"]))
        lines.append(f"{location}: {message}" if location else message)
    return lines


def _suggest_key(key: str) -> str:
    models: list[type[SettingsModel]] = [
        Settings,
        Upstream,
        Key,
        Limits,
        Price,
        Endpoint,
        ModelSpec,
    ]
    all_models = [*models, *(protocol.settings for protocol in PROTOCOLS.values())]
    known_keys = {name for model in all_models for name in model.model_fields} - {"debate"}
    if key in known_keys:
        return " here"
    close_matches = difflib.get_close_matches(key, known_keys, n=1)
    return f"; did you mean {close_matches[0]}?" if close_matches else ""
