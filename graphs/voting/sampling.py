"""Build each agent's request, varying the sampling so that copies of a model are independent."""

from collections.abc import Sequence

from graphs.core.model_spec import ModelSpec
from graphs.core.models import Json, ModelRequest
from graphs.runtime.context import Context
from graphs.voting.confidence import needs_token_probability
from graphs.voting.settings import VotingSettings

# Replaces a greedy temperature. The app sent one, so the model accepts the parameter.
_VARIED_TEMPERATURE = 0.7
_SEED_RANGE = 2**31


def build_body(request: Json, model_spec: ModelSpec, temperature: float | None = None) -> Json:
    """Apply the endpoint's `temperature` to `request`, then the overrides of `model_spec`."""
    body = {**request, **model_spec.params}
    if model_spec.temperature is not None:
        body["temperature"] = model_spec.temperature
    elif temperature is not None and "temperature" not in model_spec.params:
        body["temperature"] = temperature
    return body


def build_agent_body(
    request: Json, model_specs: Sequence[ModelSpec], agent: int, temperature: float | None = None
) -> Json:
    """Agent 0 samples as the app asked. Later agents get distinct seeds and are not greedy."""
    model_spec = model_specs[agent]
    body = build_body(request, model_spec, temperature)
    if agent and isinstance(body.get("seed"), int):
        body["seed"] = (body["seed"] + agent) % _SEED_RANGE
    if _is_greedy(body) and model_spec in model_specs[:agent]:
        if body.get("temperature") == 0:
            body["temperature"] = _VARIED_TEMPERATURE
        if body.get("top_p") == 0:
            del body["top_p"]
        if body.get("top_k") == 1:
            del body["top_k"]
    return body


def build_agent_request(
    context: Context[VotingSettings], round_number: int, agent: int
) -> ModelRequest:
    settings = context.settings
    body = build_agent_body(context.request, settings.agents, agent, settings.temperature)
    return ModelRequest(
        settings.agents[agent],
        body,
        round_number,
        "agent",
        agent,
        measures_token_probability=round_number == 1 and needs_token_probability(context, agent),
    )


def _is_greedy(body: Json) -> bool:
    return body.get("temperature") == 0 or body.get("top_p") == 0 or body.get("top_k") == 1
