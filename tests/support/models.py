"""Scripted models for running a graph with no network."""

import inspect

from graphs.core.models import ModelResponse
from graphs.registry import PROTOCOLS, run_protocol
from graphs.runtime.context import RunContext


def make_response(content=None, finish_reason="stop", tokens=5, **message):
    choice = {
        "message": {"role": "assistant", "content": content, **message},
        "finish_reason": finish_reason,
    }
    usage = {"prompt_tokens": 10, "completion_tokens": tokens, "total_tokens": 10 + tokens}
    return ModelResponse(choice, {"model": "scripted", "usage": usage})


class ScriptedModelClient:
    """`script(model_request)`, sync or async, returns text, a `ModelResponse` or an exception."""

    def __init__(self, script):
        self.script = script
        self.calls = []
        self.events = []

    async def complete(self, model_request):
        self.calls.append(model_request)
        result = self.script(model_request)
        if inspect.isawaitable(result):
            result = await result
        if isinstance(result, Exception):
            raise result
        result = make_response(result) if isinstance(result, str) else result
        if model_request.on_chunk:
            model_request.on_chunk({"choices": [{"index": 0, "delta": result.message}]})
        return result


async def run_debate(script, protocol="panel", request=None, seed=0, stream=False, **settings):
    """Run one debate. Return its verdict, and the model client with its `calls` and `events`."""
    client = ScriptedModelClient(script)
    request = {"messages": [{"role": "user", "content": "What is 6 times 7?"}], **(request or {})}
    context = RunContext(
        PROTOCOLS[protocol].settings.model_validate(settings), client, seed, stream
    )
    return await run_protocol(protocol, request, context, client.events.append), client
