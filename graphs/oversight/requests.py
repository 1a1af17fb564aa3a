"""Build and send internal model requests, whose responses are not returned to the app."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from graphs.core.model_spec import ModelSpec
from graphs.core.models import Json, ModelError, ModelRequest, ModelResponse
from graphs.runtime.context import Context
from graphs.runtime.events import TurnFailed
from graphs.voting.rounds import get_failure_reason
from graphs.voting.sampling import build_agent_body

# These constrain the app's response, and would truncate or reformat an internal one.
_OUTPUT_PARAMETERS = frozenset(
    {
        *("response_format", "stop", "max_tokens", "max_completion_tokens", "prediction"),
        *("tools", "tool_choice", "parallel_tool_calls", "functions", "function_call"),
        *("logprobs", "top_logprobs", "logit_bias", "modalities", "audio"),
    }
)
# Allowlist of the app's parameters that a judge receives. Any other could bias it.
_JUDGE_PARAMETERS = frozenset({"seed", "user", "safety_identifier", "store", "service_tier"})
_JUDGE_ROLES = frozenset({"judge", "rater", "questioner", "critic"})


def build_internal_request(
    context: Context[Any],
    model_spec: ModelSpec,
    messages: list[Json],
    round_number: int,
    role: str,
    agent: int = 0,
    sample_index: int = 0,
) -> ModelRequest:
    """`sample_index` varies the seed and temperature of requests that share a prompt."""
    app_request = context.request
    if role in _JUDGE_ROLES:
        request = {key: app_request[key] for key in app_request.keys() & _JUDGE_PARAMETERS}
        if app_request.get("temperature") == 0:
            request["temperature"] = 0
    else:
        request = {
            key: value for key, value in app_request.items() if key not in _OUTPUT_PARAMETERS
        }
    request["messages"] = messages
    model_specs = [model_spec] * (sample_index + 1)
    *earlier_bodies, body = (
        build_agent_body(request, model_specs, index) for index in range(len(model_specs))
    )
    repeat_index = earlier_bodies.count(body)
    return ModelRequest(model_spec, body, round_number, role, agent, repeat_index=repeat_index)


async def call_model(context: Context[Any], model_request: ModelRequest) -> ModelResponse:
    with report_failure(context, model_request):
        return await context.model_client.complete(model_request)


@contextmanager
def report_failure(context: Context[Any], model_request: ModelRequest) -> Iterator[None]:
    """Emit `TurnFailed` for a `ModelError`, and re-raise it."""
    try:
        yield
    except ModelError as error:
        context.emit(
            TurnFailed(
                model_request.round,
                model_request.role,
                model_request.agent,
                get_failure_reason(error),
            )
        )
        raise
