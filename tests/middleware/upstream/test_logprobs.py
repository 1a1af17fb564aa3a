"""Log-probabilities that a calibration needs, through the real HTTP server."""

import pytest
from aiohttp import web

from tests.support.proxy import parse_events
from tests.support.upstream import USAGE, make_error_response, send_events

TOKEN = {"token": "SECRET", "logprob": -0.10536, "bytes": None, "top_logprobs": []}
METADATA = {"id": "chatcmpl-1", "created": 1, "model": "m", "usage": USAGE}
# With this calibration, the confidence equals the token probability, or 0.5 without one.
CALIBRATION = {"models": ["m"], "sample_size": 1, "intercept": 0, "weights": {"token_logit:m": 1}}
DIRECT = {"protocol": "direct", "calibration": CALIBRATION}
PANEL = {"agents": 1, "rounds": 1, "calibration": CALIBRATION}


def respond_with_logprobs(received, tokens=(TOKEN,)):
    logprobs = {"content": tokens} if received.body.get("logprobs") else None
    message = {"role": "assistant", "content": "The answer is 42."}
    choice = {"index": 0, "logprobs": logprobs, "finish_reason": "stop"}
    if received.body.get("stream"):
        chunk = {**METADATA, "choices": [{**choice, "delta": message}]}
        return send_events(received.request, [chunk, "[DONE]"])
    return web.json_response({**METADATA, "choices": [{**choice, "message": message}]})


@pytest.mark.parametrize("endpoint", [DIRECT, PANEL, {**PANEL, "protocol": "adaptive"}])
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("logprobs", [None, True])
async def test_app_gets_logprobs_only_if_it_asks(start_proxy, upstream, endpoint, stream, logprobs):
    upstream.script = respond_with_logprobs
    response = await (await start_proxy(endpoint)).post_chat(stream=stream, logprobs=logprobs)
    bodies = parse_events(response.text) if stream else [response.json()]
    (debate,) = [body["debate"] for body in bodies if body.get("debate")]
    assert (debate["confidence"], "SECRET" in response.text) == (0.9, bool(logprobs))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("status", [400, 403, 422])
async def test_rejected_logprobs_are_not_sent_again(start_proxy, upstream, status, stream):
    upstream.script = lambda received: (
        make_error_response(status) if "logprobs" in received.body else "42"
    )
    proxy = await start_proxy(DIRECT)
    for _ in range(2):
        assert '"confidence":0.5' in (await proxy.post_chat(stream=stream)).text
    assert ["logprobs" in body for body in upstream.bodies] == [True, False, False]


async def test_error_of_one_request_does_not_disable_logprobs(start_proxy, upstream):
    upstream.script = lambda received: (
        make_error_response(400) if received.index in (0, 1, 3) else respond_with_logprobs(received)
    )
    proxy = await start_proxy(DIRECT)
    assert (await proxy.post_chat()).status_code == 400
    confidences = [(await proxy.post_chat()).json()["debate"]["confidence"] for _ in range(3)]
    assert confidences == [0.9, 0.5, 0.9]


@pytest.mark.parametrize("tokens", [None, 7, ["x"], [{"logprob": None}], [{"logprob": "-1"}]])
async def test_malformed_logprobs_are_ignored(start_proxy, upstream, tokens):
    upstream.script = lambda received: respond_with_logprobs(received, tokens)
    assert (await (await start_proxy(DIRECT)).post_chat()).json()["debate"]["confidence"] == 0.5
