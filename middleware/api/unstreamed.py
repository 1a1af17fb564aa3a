"""Respond to an unstreamed request, with keep-alives if it may wait for a human judge."""

from collections.abc import Awaitable, Callable, Mapping

import orjson

from graphs.core.models import Json
from graphs.runtime.events import Event
from middleware.api.http_responses import AsgiResponse, build_debate_headers, build_json_response
from middleware.api.request_context import RequestContext
from middleware.api.streaming import KeepAliveResponse
from middleware.errors import ApiError
from middleware.service.request import DebateRequest
from middleware.service.result import DebateResult
from middleware.service.tasks import Subscription

BodyRenderer = Callable[[DebateResult], Awaitable[Json]]


async def build_unstreamed_response(
    request_context: RequestContext,
    debate_request: DebateRequest,
    subscription: Subscription,
    render_body: BodyRenderer,
) -> AsgiResponse:
    """`render_body` converts the debate's result to the JSON response body."""
    if not debate_request.responds_async and debate_request.endpoint.debate.has_human_judge:
        return KeepAliveResponse(request_context, subscription, _JsonBodyEncoder(render_body))
    result = await request_context.wait_for_result(subscription)
    headers = build_debate_headers(subscription)
    if result.choices:
        return build_json_response(await render_body(result), headers=headers)
    body = {"id": subscription.id, "object": "debate", "status": "waiting", "debate": result.debate}
    return build_json_response(body, 202, {**headers, "location": f"/v1/debates/{subscription.id}"})


class _JsonBodyEncoder:
    """JSON may start with spaces, which keep clients and load balancers from timing out."""

    headers: Mapping[str, str] = {"content-type": "application/json"}
    delays_headers = True

    def __init__(self, render_body: BodyRenderer) -> None:
        self._render_body = render_body

    def triggers_headers(self, event: Event) -> bool:
        return False

    def encode_start(self) -> bytes:
        return b""

    def encode_event(self, choice_index: int, event: Event) -> bytes:
        return b""

    def encode_keep_alive(self) -> bytes:
        return b" "

    async def encode_result(self, result: DebateResult) -> bytes:
        return orjson.dumps(await self._render_body(result))

    def encode_error(self, error: ApiError) -> bytes:
        return orjson.dumps(error.to_error_body())
