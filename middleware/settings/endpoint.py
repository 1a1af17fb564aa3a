"""An endpoint's settings: a protocol, its settings, and the service's options and limits."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, SerializeAsAny, field_validator, model_validator

from graphs.core.model_spec import ModelSpec, SettingsModel
from graphs.registry import PROTOCOLS
from graphs.runtime.settings import MAX_AGENTS, Count, ProtocolSettings, Rounds
from middleware.settings.detector import DetectorSettings

MAX_SECONDS = 10 * 365 * 86400
Seconds = Annotated[float, Field(gt=0, le=MAX_SECONDS)]


def get_default_cache_mode(protocol_settings: ProtocolSettings) -> Literal["auto", "never"]:
    return "never" if protocol_settings.is_single_call else "auto"


class Endpoint(SettingsModel):
    protocol: str = "panel"
    # In the settings file, the protocol's keys are at the same level as the keys below.
    debate: SerializeAsAny[ProtocolSettings]

    cache: Literal["auto", "always", "never"] = "auto"
    cache_ttl_seconds: Seconds = 3600
    transcripts: bool = True
    # The response's `usage`: that of one plain call (`answer`), or of all calls (`debate`).
    usage: Literal["answer", "debate"] = "answer"
    # Stream the debate as `reasoning_content`.
    show_debate: bool = False

    # Detects objects in a request's images, which debaters can cite.
    detector: DetectorSettings | None = None

    # Limits on a request. It may always use the endpoint's configured counts.
    max_agents: Annotated[Count, Field(le=MAX_AGENTS)] = 9
    max_rounds: Rounds = 5
    max_n: Annotated[Count, Field(le=128)] = 8

    deadline_seconds: Seconds = 1800
    tokens_per_debate: Count | None = None
    tokens_per_day: Count | None = None

    # Answer directly, and debate this fraction of requests in the background.
    shadow: float | None = Field(None, ge=0, le=1)
    shadow_tokens_per_day: Count = 1_000_000

    @model_validator(mode="before")
    @classmethod
    def _extract_protocol_settings(cls, value: Any) -> Any:
        if value is None:
            value = {}
        if not isinstance(value, dict):
            return value
        endpoint_keys = cls.model_fields.keys() - {"debate"}
        name = value.get("protocol", "panel")
        if not isinstance(name, str) or name not in PROTOCOLS:
            raise ValueError(f"protocol {name!r} is not one of {', '.join(PROTOCOLS)}")
        protocol_settings = PROTOCOLS[name].settings.model_validate(
            {key: item for key, item in value.items() if key not in endpoint_keys}
        )
        return {
            "cache": get_default_cache_mode(protocol_settings),
            **{key: item for key, item in value.items() if key in endpoint_keys},
            "debate": protocol_settings,
        }

    @field_validator("cache", mode="before")
    @classmethod
    def _convert_false_to_never(cls, value: Any) -> Any:
        return "never" if value is False else value

    @model_validator(mode="after")
    def _reject_shadow_with_human_judge(self) -> Self:
        if self.shadow is not None and self.debate.has_human_judge:
            raise ValueError("shadow cannot be used with a human judge")
        return self

    def serialize_settings(self) -> dict[str, Any]:
        """Return this endpoint in the settings file's format, which `model_validate` accepts."""
        endpoint_fields = self.model_dump(mode="json", exclude={"debate"})
        return {**self.debate.model_dump(mode="json"), **endpoint_fields}

    def iter_model_specs(self) -> Iterator[ModelSpec]:
        return _find_model_specs(self.debate)

    def to_direct_endpoint(self) -> Self:
        """Return a `direct` copy that calls the first agent, of the last stage in a cascade."""
        direct_settings = {
            key: value for key, value in self.debate if key in ProtocolSettings.model_fields
        }
        model_spec = self.debate.isolate_last_stage().initial_model_specs[0]
        direct_settings |= {"model": model_spec.model, "upstream": model_spec.upstream}
        cache = "never" if self.cache == "auto" else self.cache
        changes = {
            "protocol": "direct",
            "debate": PROTOCOLS["direct"].settings.model_validate(direct_settings),
            "cache": cache,
        }
        return self.model_copy(update=changes)


def _find_model_specs(value: Any) -> Iterator[ModelSpec]:
    if isinstance(value, ModelSpec):
        yield value
    elif isinstance(value, BaseModel):
        if isinstance(value, ProtocolSettings):
            yield ModelSpec(model=value.model, upstream=value.upstream)
        for _, field in value:
            yield from _find_model_specs(field)
    elif isinstance(value, list):
        for item in value:
            yield from _find_model_specs(item)
