"""Providers' errors through the proxy: retries, fallbacks, and the cause in the reply and log."""

import json
import logging
import ssl

import pytest
import trustme
from aiohttp import web

from graphs.core.models import CONTEXT_OVERFLOW, ModelError
from middleware.upstream.error_rules import classify_error
from middleware.upstream.errors import parse_error_response
from middleware.upstream.redaction import describe_error
from tests.support.upstream import make_error_response

DIRECT = {"protocol": "direct"}


async def get_logged_causes(proxy, caplog):
    await proxy.http.get("/metrics")
    (fields,) = [record.fields for record in caplog.records if record.msg == "debate ended"]
    return "\n".join(fields["failure_causes"])


@pytest.mark.parametrize(
    ("status", "error", "kind"),
    [
        (402, {"message": "Payment required"}, "out_of_credit"),
        (400, {"message": "Your credit balance is too low to access the API."}, "out_of_credit"),
        (429, {"message": "No credit.", "code": "credit_balance_exhausted"}, "out_of_credit"),
        (
            403,
            "Your team has either used all available credits or reached its limit.",
            "out_of_credit",
        ),
        (400, {"message": "Access denied.", "type": "Arrearage"}, "out_of_credit"),
        (
            413,
            {"message": "Request too large (TPM).", "code": "rate_limit_exceeded"},
            "unavailable",
        ),
        (
            498,
            {"message": "Flex tier capacity exceeded.", "code": "capacity_exceeded"},
            "unavailable",
        ),
    ],
)
async def test_exhausted_upstream_falls_back_without_retry(
    start_proxy, upstream, caplog, status, error, kind
):
    caplog.set_level(logging.INFO, "debate")
    upstream.script = lambda call: (
        web.json_response({"error": error}, status=status) if call.body["model"] == "m" else "42"
    )
    upstreams = {
        "main": {"base_url": upstream.url, "api_key": "sk-main", "fallbacks": ["spare"]},
        "spare": {"base_url": upstream.url, "model": "spare"},
    }
    proxy = await start_proxy(DIRECT, upstreams=upstreams)
    assert (await proxy.post_chat()).status_code == 200
    assert [body["model"] for body in upstream.bodies] == ["m", "spare"]
    assert (await get_logged_causes(proxy, caplog)).startswith(f"main: {status} {kind}")


@pytest.mark.parametrize(
    ("status", "message", "kind"),
    [
        (400, "This model's maximum prompt length is 131072.", "context_overflow"),
        (400, "Input is too long for requested model.", "context_overflow"),
        (400, "input length and `max_tokens` exceed context limit: 9 + 1 > 8", "context_overflow"),
        (400, "<400> InvalidParameter: Range of input length should be [1, 9]", "context_overflow"),
        (422, "`inputs` tokens + `max_new_tokens` must be <= 4097", "context_overflow"),
        (400, "Current length is 9000 while limit is 8192", "context_overflow"),
        (429, "Too many tokens, please wait before trying again.", "transient"),
        (429, "You exceeded your current quota, please check your plan.", "transient"),
        (529, "Overloaded", "transient"),
        (400, "Invalid 'user': string too long.", "invalid_request"),
        (404, "No such model.", "invalid_request"),
    ],
)
def test_error_is_classified_by_status_and_message(status, message, kind):
    error = parse_error_response(status, {"message": message}, {}, [])
    assert classify_error(error) == kind
    assert (error.code == CONTEXT_OVERFLOW) == (kind == "context_overflow")


async def test_overflow_nested_in_gateway_error_truncates_drafts(start_proxy, upstream):
    def reject_long_request(call):
        if len(call.content) < 4000:
            return f"{call.index} " * 1500 + f"The answer is {call.index}."
        raw = json.dumps({"message": "Input is too long for requested model."})
        return make_error_response(400, "Provider returned error", metadata={"raw": raw})

    upstream.script = reject_long_request
    debate = (await (await start_proxy({"rounds": 2})).post_chat()).json()["debate"]
    assert (debate["rounds"], debate["calls"]) == (2, 9)


async def test_gemini_retry_delay_becomes_retry_after(start_proxy, upstream):
    details = [
        {"@type": "google.rpc.Help"},
        {"@type": "google.rpc.RetryInfo", "retryDelay": "37.5s"},
    ]
    body = [{"error": {"code": 429, "message": "Quota exceeded.", "details": details}}]
    upstream.script = lambda call: web.json_response(body, status=429)
    response = await (await start_proxy(DIRECT)).post_chat()
    assert (response.headers["retry-after"], len(upstream.received)) == ("38", 1)


VALIDATION_ERRORS = [{"loc": ["body", "store"], "msg": "Extra inputs", "input": "unlogged"}]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"error": {"message": "Provider error", "metadata": {"raw": "Bad schema"}}}, "Bad schema"),
        (
            {
                "error": {
                    "metadata": {"raw": 'data: {"error": {"message": "Bad schema sk-operator"}}'}
                }
            },
            "Bad schema [hidden]",
        ),
        ({"object": "error", "message": {"detail": VALIDATION_ERRORS}}, "body.store: Extra inputs"),
        ({"message": json.dumps({"detail": VALIDATION_ERRORS})}, "body.store: Extra inputs"),
        ({"detail": VALIDATION_ERRORS}, "body.store: Extra inputs"),
        ({"error": {"message": {"reason": "Bad schema"}}}, "Bad schema"),
    ],
)
async def test_nested_cause_reaches_app_and_log(start_proxy, upstream, caplog, body, cause):
    upstream.script = lambda call: web.json_response(body, status=400)
    proxy = await start_proxy(DIRECT, main={"api_key": "sk-operator"})
    message = (await proxy.post_chat()).json()["error"]["message"]
    for text in (message, await get_logged_causes(proxy, caplog)):
        assert cause in text
        assert "unlogged" not in text


async def test_untrusted_certificate_is_reported_without_retry(start_proxy, caplog):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    runner = web.AppRunner(web.Application())
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
        base_url = f"https://127.0.0.1:{runner.addresses[0][1]}/v1"
        proxy = await start_proxy(DIRECT, main={"base_url": base_url})
        error = (await proxy.post_chat()).json()["error"]
    finally:
        await runner.cleanup()
    assert error["code"] == "upstream_unreachable"
    assert "CERTIFICATE_VERIFY_FAILED" in error["message"]
    assert "CERTIFICATE_VERIFY_FAILED" in await get_logged_causes(proxy, caplog)
    assert await proxy.get_metric("debate_upstream_calls_total") == 1


@pytest.mark.parametrize(
    ("message", "expected_description"),
    [
        ("Flagged: 'Zoë Smith owes 4200 euros'", "Flagged: '…'"),
        (r"Flagged: 'Zo\u00eb Smi...00 euros\nPay'", "Flagged: '…'"),
        ("Key sk-caller-1234 is blocked", "Key … is blocked"),
        ("Failed to parse input at pos 9: model output", "Failed to parse input at pos 9"),
    ],
)
def test_logged_cause_omits_request_text_and_keys(message, expected_description):
    body = {"messages": [{"role": "user", "content": "Zoë Smith owes 4200 euros\nPay"}]}
    description = describe_error(ModelError(400, message), body, ["sk-caller-1234"])
    assert description == f"400 invalid_request: {expected_description}"
