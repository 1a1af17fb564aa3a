"""Convert a paused debate to and from its stored snapshot."""

from middleware.schemas.events import parse_event, serialize_event
from middleware.schemas.review import Snapshot
from middleware.service.auth import Caller
from middleware.service.debate import Debate
from middleware.service.request import DebateRequest
from middleware.service.resolver import RequestResolver
from middleware.service.result import DebateResult, parse_result, serialize_result
from middleware.settings.endpoint import Endpoint
from middleware.upstream.client import ForwardingInfo


def serialize_debate(debate: Debate, result: DebateResult) -> Snapshot:
    debate_request = debate.debate_request
    assert debate.paused is not None and debate.prompt_usage is not None
    return {
        "state": debate.paused.state,
        "started": debate.start_time,
        "events": [serialize_event(event) for event in debate.events[0]],
        "so_far": serialize_result(result),
        "prompt_usage": debate.prompt_usage,
        "caller": debate_request.caller.name,
        "endpoint_name": debate_request.endpoint_name,
        # Stored so that a change to the settings file does not affect a paused debate.
        "endpoint": debate_request.endpoint.serialize_settings(),
        "request": debate_request.request,
        "overrides": debate_request.overrides,
        "model": debate_request.model,
        "keeps_transcript": debate_request.keeps_transcript,
    }


def restore_debate(
    debate_id: str, snapshot: Snapshot, reviewer: Caller, resolver: RequestResolver, via: str
) -> Debate:
    """Further calls are charged to the key that started the debate, not to `reviewer`."""
    key_name = snapshot["caller"]
    key = resolver.settings.keys.get(key_name) if key_name else None
    debate_request = DebateRequest(
        caller=Caller(reviewer.tenant, key_name, key),
        endpoint_name=snapshot["endpoint_name"],
        endpoint=Endpoint.model_validate(snapshot["endpoint"]),
        endpoint_digest="",
        settings=resolver.settings,
        upstreams=resolver.upstreams,
        forwarding_info=ForwardingInfo(via, reviewer.upstream_key),
        request=snapshot["request"],
        overrides=snapshot["overrides"],
        model=snapshot["model"],
        keeps_transcript=snapshot["keeps_transcript"],
    )
    debate = Debate(debate_id, debate_request, lambda *_: None)
    debate.start_time = snapshot["started"]
    debate.events = [[parse_event(event) for event in snapshot["events"]]]
    debate.result_before_pause = parse_result(snapshot["so_far"])
    debate.prompt_usage = snapshot.get("prompt_usage")
    return debate
