"""List the valid `model` values: endpoint names and the default upstream's models."""

from starlette.responses import Response

from graphs.core.models import Json, ModelError
from middleware.api.http_responses import build_json_response
from middleware.api.request_context import RequestContext
from middleware.errors import ApiError
from middleware.settings.schema import DEFAULT_ENDPOINT
from middleware.upstream.client import ForwardingInfo

_UPSTREAM_TIMEOUT_SECONDS = 5


async def list_models(request_context: RequestContext) -> Response:
    return build_json_response(
        {"object": "list", "data": list((await _collect_models(request_context)).values())}
    )


async def retrieve_model(request_context: RequestContext) -> Response:
    name = request_context.request.path_params["model"]
    if model := (await _collect_models(request_context)).get(name):
        return build_json_response(model)
    message = f"The model {name[:200]!r} does not exist."
    raise ApiError(404, message, param="model", code="model_not_found")


async def _collect_models(request_context: RequestContext) -> dict[str, Json]:
    caller, endpoints = request_context.caller, request_context.resolver.settings.endpoints
    if "endpoint" in request_context.request.path_params:
        names = [request_context.choose_endpoint()]
        pass_through_endpoint = names[0]
    else:
        names = [name for name in endpoints if caller.can_use_endpoint(name)]
        pass_through_endpoint = DEFAULT_ENDPOINT
    models = {name: _build_model_object({"id": name, "owned_by": "debate-proxy"}) for name in names}
    if pass_through_endpoint in names:
        for model in await _list_upstream_models(request_context, pass_through_endpoint):
            models.setdefault(model["id"], _build_model_object(model))
    return models


async def _list_upstream_models(request_context: RequestContext, endpoint_name: str) -> list[Json]:
    """Return the endpoint's configured model or, if it has none, its upstream's model list."""
    settings = request_context.resolver.settings.endpoints[endpoint_name].debate
    upstream = request_context.resolver.upstreams.get_client(settings.upstream)
    if fixed_model := upstream.settings.model or settings.model:
        return [{"id": fixed_model}]
    forwarding_info = ForwardingInfo(request_context.via, request_context.caller.upstream_key)
    try:
        listing = await upstream.list_models(forwarding_info, _UPSTREAM_TIMEOUT_SECONDS)
    except ModelError as error:
        # Clients list models to test their key. After other errors, still list the endpoints.
        if error.status == 401:
            raise
        return []
    entries = listing.get("data") if isinstance(listing, dict) else listing
    if not isinstance(entries, list):
        return []
    return [
        entry for entry in entries if isinstance(entry, dict) and isinstance(entry.get("id"), str)
    ]


def _build_model_object(fields: Json) -> Json:
    non_null_fields = {key: value for key, value in fields.items() if value is not None}
    return {"created": 0, "owned_by": "upstream", **non_null_fields, "object": "model"}
