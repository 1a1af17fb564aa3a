"""The settings that select a model, and the base class of all settings."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, field_validator

Temperature = Annotated[float, Field(ge=0, le=2)]


class SettingsModel(BaseModel):
    """Immutable settings that reject unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class ModelSpec(SettingsModel):
    """The model of one role. Unset fields default to the endpoint's, then to the request's."""

    model: str | None = None
    upstream: str | None = None
    temperature: Temperature | None = None
    # Override fields of the app's request. A null value removes the field.
    params: dict[str, Any] = {}

    @field_validator("params")
    @classmethod
    def _reject_reserved_params(cls, params: dict[str, Any]) -> dict[str, Any]:
        if reserved_keys := params.keys() & {"model", "messages", "n", "stream", "stream_options"}:
            raise ValueError(f"cannot set {', '.join(sorted(reserved_keys))}")
        return params


DEFAULT_MODEL_SPEC = ModelSpec()
