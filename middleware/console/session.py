"""The console's session data: the caller's role and permitted endpoints."""

from starlette.responses import Response

from graphs.core.models import Json
from middleware.api.http_responses import build_json_response
from middleware.api.request_context import RequestContext
from middleware.settings.endpoint import Endpoint


async def describe_session(request_context: RequestContext) -> Response:
    caller, settings = request_context.caller, request_context.resolver.settings
    endpoints = [
        _describe_endpoint(request_context, name, endpoint)
        for name, endpoint in settings.endpoints.items()
        if caller.can_use_endpoint(name)
    ]
    return build_json_response(
        {
            "name": caller.name,
            "is_reviewer": caller.is_reviewer,
            "may_judge": caller.is_reviewer or not settings.keys,
            "endpoints": endpoints,
        }
    )


def offers_single_call(endpoint: Endpoint) -> bool:
    """True for votes and cascades of them. Elsewhere it would bypass a judge or a principle."""
    if stages := endpoint.debate.stage_settings:
        return all(stage.is_voting or stage.is_single_call for stage in stages)
    return endpoint.debate.is_voting


def _describe_endpoint(request_context: RequestContext, name: str, endpoint: Endpoint) -> Json:
    protocol_settings = endpoint.debate
    agent_count, round_count = len(protocol_settings.agent_specs), protocol_settings.round_count
    upstreams = request_context.resolver.upstreams
    models = [
        upstreams.get_client(model_spec.upstream).settings.model or model_spec.model
        for model_spec in protocol_settings.answering_model_specs
    ]
    return {
        "name": name,
        "protocol": endpoint.protocol,
        "models": list(dict.fromkeys(filter(None, models))),
        "needs_model": not all(models),
        "overridable": sorted(protocol_settings.overridable),
        "agents": agent_count,
        "rounds": round_count,
        "judge": protocol_settings.judge_spec is not None,
        "max_agents": max(endpoint.max_agents, agent_count),
        "max_rounds": max(endpoint.max_rounds, round_count),
        "stops_on_agreement": protocol_settings.stops_on_agreement,
        "human_judge": protocol_settings.has_human_judge,
        "shadow": endpoint.shadow is not None,
        "transcripts": endpoint.transcripts,
        "single_call": offers_single_call(endpoint),
    }
