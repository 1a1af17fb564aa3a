"""Estimate what a cascade's request would have cost with the last stage alone."""

from graphs.core.models import Json
from middleware.service.answer_usage import compute_answer_usage, compute_prompt_usage
from middleware.service.debate import Debate
from middleware.service.request import DebateRequest
from middleware.upstream.pricing import compute_call_cost


def estimate_baseline_cost(debate: Debate) -> float | None:
    """Return US dollars, or None if a price is unknown or the protocol has no stages.

    The last stage's own calls count at their actual cost. An early answer counts as the calls that
    the last stage always makes, with the token counts of that answer.
    """
    debate_request, model_client = debate.debate_request, debate.model_client
    last_index = len(debate_request.endpoint.debate.stage_settings) - 1
    if last_index < 0:
        return None
    costs = [attempt.cost for attempt in model_client.attempts if attempt.stage == last_index]
    for verdict in debate.verdicts:
        if verdict.stage != last_index:
            prompt_usage = compute_prompt_usage(
                debate_request.request, model_client.completed_calls, verdict.response
            )
            usage = compute_answer_usage(prompt_usage, [verdict.response])
            costs += _price_last_stage_calls(debate_request, usage)
    return None if None in costs else sum(filter(None, costs))


def _price_last_stage_calls(debate_request: DebateRequest, usage: Json) -> list[float | None]:
    settings, costs = debate_request.settings, []
    for model_spec in debate_request.endpoint.debate.isolate_last_stage().initial_model_specs:
        upstream = debate_request.upstreams.get_client(model_spec.upstream)
        model = upstream.settings.model or model_spec.model or debate_request.model
        costs.append(compute_call_cost(settings, upstream.name, model, usage) if model else None)
    return costs
