"""Select a request's endpoint, and apply its overrides within that endpoint's limits."""

import hashlib

import orjson
from pydantic import ValidationError

from graphs.core.models import Json
from graphs.registry import PROMPTS_VERSION
from middleware.errors import ApiError
from middleware.service.auth import Authenticator, Caller
from middleware.service.request import DebateRequest
from middleware.settings.endpoint import Endpoint
from middleware.settings.loader import format_validation_errors
from middleware.settings.schema import DEFAULT_ENDPOINT, Settings
from middleware.upstream.client import ForwardingInfo
from middleware.upstream.retries import UpstreamRegistry

# Request fields that the proxy handles and does not pass to the graph.
_PROXY_FIELDS = frozenset({"model", "n", "stream", "stream_options", "debate"})


class RequestResolver:
    """Resolves requests against one version of the settings. A reload creates a new instance."""

    def __init__(self, settings: Settings, upstreams: UpstreamRegistry) -> None:
        self.settings = settings
        self.upstreams = upstreams
        self.authenticator = Authenticator(settings, upstreams.default.forwards_caller_key)
        upstream_settings = [
            (name, upstream.model_dump(mode="json"))
            for name, upstream in settings.upstreams.items()
        ]
        self._endpoint_digests = {
            name: hashlib.sha256(
                orjson.dumps(
                    [PROMPTS_VERSION, name, endpoint.model_dump(mode="json"), upstream_settings]
                )
            ).hexdigest()
            for name, endpoint in settings.endpoints.items()
        }

    def choose_endpoint(
        self, caller: Caller, url_endpoint_name: str | None, model: object = None
    ) -> str:
        endpoints = self.settings.endpoints
        if url_endpoint_name is not None and url_endpoint_name not in endpoints:
            raise ApiError(
                404, f"No endpoint is named {url_endpoint_name[:100]!r}.", code="endpoint_not_found"
            )
        name = url_endpoint_name or (
            model if isinstance(model, str) and model in endpoints else DEFAULT_ENDPOINT
        )
        if not caller.can_use_endpoint(name):
            message = f"This key may not use the endpoint {name!r}."
            raise ApiError(403, message, code="endpoint_not_allowed")
        return name

    def resolve_request(self, caller: Caller, body: Json, name: str, via: str) -> DebateRequest:
        """`body` is a valid Chat Completions request, and `name` an existing endpoint."""
        caller.require_app_role()
        endpoint = self.settings.endpoints[name]
        if overrides := body.get("debate") or {}:
            endpoint = _apply_overrides(endpoint, overrides)
        choice_count = body.get("n") or 1
        has_human_judge = endpoint.debate.has_human_judge
        if choice_count > (max_choices := 1 if has_human_judge else endpoint.max_n):
            raise ApiError(400, f"n can be at most {max_choices} on this endpoint.", param="n")
        # An endpoint may be named after a model, so only the name "default" is not passed on.
        requested_model = None if body.get("model") == DEFAULT_ENDPOINT else body.get("model")
        allows_storage = body.get("store") is not False
        uses_cache = endpoint.cache != "never" and not has_human_judge
        return DebateRequest(
            caller=caller,
            endpoint_name=name,
            endpoint=endpoint,
            endpoint_digest=self._endpoint_digests[name],
            settings=self.settings,
            upstreams=self.upstreams,
            forwarding_info=ForwardingInfo(via, caller.upstream_key),
            request={
                key: value
                for key, value in body.items()
                if value is not None and key not in _PROXY_FIELDS
            },
            overrides=overrides,
            model=endpoint.debate.model or requested_model,
            choice_count=choice_count,
            stream=bool(body.get("stream")),
            reads_cache=uses_cache,
            writes_cache=uses_cache and allows_storage,
            keeps_transcript=endpoint.transcripts and allows_storage,
        )


def _apply_overrides(endpoint: Endpoint, overrides: Json) -> Endpoint:
    configured = endpoint.debate
    if rejected_keys := sorted(overrides.keys() - configured.overridable):
        allowed_keys = ", ".join(sorted(configured.overridable)) or "nothing"
        param = f"debate.{rejected_keys[0][:100]}"
        message = f"{param} cannot be set by a request. This endpoint allows: {allowed_keys}."
        raise ApiError(400, message, param=param)
    try:
        requested = configured.apply_overrides(overrides)
    except ValidationError as error:
        raise ApiError(
            400, f"In debate: {format_validation_errors(error)[0]}.", param="debate"
        ) from None
    except ValueError as error:
        raise ApiError(400, f"In debate: {error}.", param="debate") from None
    for key, limit, configured_count, requested_count in (
        ("agents", endpoint.max_agents, len(configured.agent_specs), len(requested.agent_specs)),
        ("rounds", endpoint.max_rounds, configured.round_count, requested.round_count),
    ):
        if requested_count > (max_count := max(limit, configured_count)):
            message = f"debate.{key} can be at most {max_count} on this endpoint."
            raise ApiError(400, message, param=f"debate.{key}")
    return endpoint.model_copy(update={"debate": requested})
