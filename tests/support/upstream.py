"""A scripted OpenAI-compatible upstream on a real socket."""

import asyncio
import inspect
import json
from dataclasses import dataclass

from aiohttp import web

USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}


@dataclass
class ReceivedRequest:
    index: int
    path: str
    headers: object
    content: bytes
    body: dict | None
    request: web.Request

    @property
    def is_first_round(self):
        return "<draft>" not in str(self.body["messages"][-1].get("content"))


def make_error_response(status, message="It went wrong.", headers=None, **fields):
    body = {"error": {"message": message, "type": "upstream_error", **fields}}
    return web.json_response(body, status=status, headers=headers)


def make_tool_call(name, call_id="call_1", **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"id": call_id, "type": "function", "function": function}


class ScriptedUpstream:
    """`script(received)`, sync or async, returns text, a message or an aiohttp response.

    A message may carry `finish_reason`. Replies are streamed when the request asks.
    """

    def __init__(self):
        self.script = lambda received: "The answer is 42."
        self.received = []
        self.cancelled_count = 0

    @property
    def bodies(self):
        return [received.body for received in self.received]

    async def __aenter__(self):
        app = web.Application(client_max_size=2**27)
        app.router.add_get("/v1/models", self._list_models)
        app.router.add_post("/v1/{path:.*}", self._handle_request)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    async def _list_models(self, request):
        models = [{"id": name, "object": "model", "created": 1} for name in ("m", "org/name")]
        return web.json_response({"object": "list", "data": models})

    async def _handle_request(self, request):
        content = await request.read()
        body = json.loads(content) if request.content_type == "application/json" else None
        path = request.match_info["path"]
        received = ReceivedRequest(
            len(self.received), path, request.headers, content, body, request
        )
        self.received.append(received)
        try:
            result = self.script(received)
            result = await result if inspect.isawaitable(result) else result
        except asyncio.CancelledError:
            self.cancelled_count += 1
            raise
        if isinstance(result, web.StreamResponse):
            return result
        message = {"content": result} if isinstance(result, str) else dict(result)
        finish_reason = message.pop(
            "finish_reason", "tool_calls" if "tool_calls" in message else "stop"
        )
        common_fields = {"id": "chatcmpl-upstream", "created": 1, "model": body["model"]}
        if body.get("stream"):
            return await send_events(request, _make_chunks(common_fields, message, finish_reason))
        choice = {
            "index": 0,
            "message": {"role": "assistant", **message},
            "finish_reason": finish_reason,
        }
        return web.json_response({**common_fields, "choices": [choice], "usage": USAGE})


def make_chunk(finish_reason=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def _make_chunks(common_fields, message, finish_reason):
    deltas = [{"role": "assistant"}]
    deltas += [{k: v} for k, v in message.items() if k not in ("content", "tool_calls")]
    text = message.get("content") or ""
    deltas += [{"content": text[start : start + 4]} for start in range(0, len(text), 4)]
    for index, call in enumerate(message.get("tool_calls", [])):
        first_delta = {**call, "index": index, "function": {**call["function"], "arguments": ""}}
        arguments_delta = {"index": index, "function": {"arguments": call["function"]["arguments"]}}
        deltas += [{"tool_calls": [first_delta]}, {"tool_calls": [arguments_delta]}]
    chunks = [
        *(make_chunk(**delta) for delta in deltas),
        make_chunk(finish_reason),
        {"choices": [], "usage": USAGE},
    ]
    return [*({**common_fields, **chunk} for chunk in chunks), "[DONE]"]


async def send_events(request, events):
    """Send dicts and strings as SSE data and bytes unchanged, and await awaitables."""
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    for event in events:
        if inspect.isawaitable(event):
            await event
        elif isinstance(event, bytes):
            await response.write(event)
        else:
            data = event if isinstance(event, str) else json.dumps(event)
            await response.write(f"data: {data}\n\n".encode())
    return response
