"""Expected list prices are read from genai-prices, so that a price update breaks no test."""

import pytest
from aiohttp import web
from genai_prices import Usage, calc_price

from middleware.settings.schema import Settings
from middleware.upstream.pricing import compute_call_cost, find_unpriced_models
from middleware.upstream.usage import make_usage, normalize_usage
from tests.support.proxy import parse_events
from tests.support.upstream import make_chunk, send_events

USAGE = make_usage(10_000, 1000)
PRICES = {"m": {"input": 1, "output": 10}}


def get_list_price(model, provider, service_tier=None, **counts):
    usage = Usage(input_tokens=10_000, output_tokens=1000, **counts)
    context = service_tier and {"service_tier": service_tier}
    price = calc_price(usage, model, provider_id=provider, price_context=context).total_price
    return pytest.approx(float(price))


def compute_cost(base_url, model, usage=USAGE, profile=None, prices=None):
    upstreams = {"main": {"base_url": base_url, "profile": profile}}
    settings = Settings.model_validate({"upstreams": upstreams, "prices": prices or {}})
    return compute_call_cost(settings, "main", model, usage)


def respond_with(**fields):
    def send_response(call):
        if call.body.get("stream"):
            return send_events(call.request, [make_chunk("stop", content="42") | fields, "[DONE]"])
        return web.json_response({"choices": [{"message": {"content": "42"}}], **fields})

    return send_response


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("details", [{}, {"completion_tokens_details": {"reasoning_tokens": 1000}}])
async def test_reasoning_outside_completion_tokens_is_priced(
    start_proxy, upstream, stream, details
):
    upstream.script = respond_with(usage={**make_usage(100, 10), "total_tokens": 1110, **details})
    proxy = await start_proxy({"protocol": "direct"}, prices=PRICES)
    response = await proxy.post_chat(stream=stream)
    debate = (parse_events(response.text)[-1] if stream else response.json())["debate"]
    assert debate["cost"] == pytest.approx(0.0102)
    assert debate["usage"] == {
        **make_usage(100, 1010),
        "completion_tokens_details": {"reasoning_tokens": 1000},
    }


@pytest.mark.parametrize(
    ("usage", "expected_counts", "expected_details"),
    [
        ({"input_tokens": 7, "output_tokens": 3}, (7, 3), None),
        ({"prompt_tokens": 7, "total_tokens": 10}, (7, 3), None),
        ({**make_usage(7, 30), "reasoning_tokens": 20}, (7, 30), None),
        ({**make_usage(7, 3), "reasoning_tokens": 20}, (7, 23), None),
        ({**make_usage(7, 3), "cached_tokens": 5}, (7, 3), {"cached_tokens": 5}),
        ({**make_usage(7, 3), "prompt_cache_hit_tokens": 5}, (7, 3), {"cached_tokens": 5}),
        (
            {**make_usage(7, 3), "cache_creation_input_tokens": 90},
            (97, 3),
            {"cache_write_tokens": 90},
        ),
        (
            {**make_usage(7, 3), "total_tokens": 15, "cache_read_input_tokens": 5},
            (12, 3),
            {"cached_tokens": 5},
        ),
    ],
)
def test_usage_is_normalized_to_openai_counts(usage, expected_counts, expected_details):
    normalize_usage(usage)
    assert make_usage(*expected_counts).items() <= usage.items()
    assert usage.get("prompt_tokens_details") == expected_details


@pytest.mark.parametrize(
    ("model", "provider", "prompt_details", "completion_details", "counts"),
    [
        (
            "claude-sonnet-4-5",
            "anthropic",
            {"cached_tokens": 1000, "cache_write_tokens": 8000},
            {},
            {"cache_read_tokens": 1000, "cache_write_tokens": 8000},
        ),
        (
            "gpt-audio",
            "openai",
            {"audio_tokens": 9000, "cached_tokens": 0},
            {"audio_tokens": 900},
            {"input_audio_tokens": 9000, "output_audio_tokens": 900},
        ),
        (
            "gemini-2.5-flash",
            "google",
            {"audio_tokens": 6000, "cached_tokens": 5000},
            {},
            {
                "input_audio_tokens": 6000,
                "cache_read_tokens": 5000,
                "cache_audio_read_tokens": 1000,
            },
        ),
    ],
)
def test_cache_and_audio_tokens_use_list_rates(
    model, provider, prompt_details, completion_details, counts
):
    usage = USAGE | {
        "prompt_tokens_details": prompt_details,
        "completion_tokens_details": completion_details,
    }
    cost = compute_cost("https://gateway.example/v1", model, usage)
    assert cost == get_list_price(model, provider, **counts)
    assert cost != get_list_price(model, provider)


def test_cache_and_audio_tokens_use_configured_rates():
    rates = {"cached_input": 0.5, "cache_write": 2, "audio_input": 8, "audio_output": 20}
    usage = make_usage(100, 10) | {
        "prompt_tokens_details": {
            "cached_tokens": 10,
            "cache_write_tokens": 20,
            "audio_tokens": 30,
        },
        "completion_tokens_details": {"audio_tokens": 4},
    }
    cost = compute_cost("http://gateway.example", "m", usage, prices={"m": PRICES["m"] | rates})
    assert cost * 1e6 == pytest.approx(40 + 5 + 40 + 240 + 60 + 80)


@pytest.mark.parametrize(
    ("requested_tier", "reported_tier", "billed_tier"),
    [(None, "priority", "priority"), ("flex", None, "flex"), ("priority", "default", None)],
)
async def test_service_tier_selects_rates(
    start_proxy, upstream, requested_tier, reported_tier, billed_tier
):
    upstream.script = respond_with(usage=USAGE, service_tier=reported_tier)
    proxy = await start_proxy({"protocol": "direct"})
    response = await proxy.post_chat(model="gpt-5", service_tier=requested_tier)
    cost = response.json()["debate"]["cost"]
    assert cost == get_list_price("gpt-5", "openai", billed_tier)
    assert (cost == get_list_price("gpt-5", "openai")) == (billed_tier is None)


@pytest.mark.parametrize(
    ("fields", "expected_cost"),
    [
        ({"cost": 0.25, "cost_details": {"upstream_inference_cost": 0.25}}, 0.25),
        ({"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 5}}, 5.25),
        ({"cost": 0}, 0),
        ({"cost_in_usd_ticks": 200_000_000}, 0.02),
        ({"cost": "free"}, None),
    ],
)
def test_reported_cost_is_used(fields, expected_cost):
    assert compute_cost("https://openrouter.ai/api/v1", "a/b", USAGE | fields) == expected_cost


@pytest.mark.parametrize(
    ("base_url", "profile", "model", "listing"),
    [
        ("https://gateway.example/v1", None, "gpt-4o", ("gpt-4o", "openai")),
        (
            "http://gateway:4000",
            None,
            "anthropic/claude-haiku-4-5",
            ("claude-haiku-4-5", "anthropic"),
        ),
        ("http://gateway:4000", "groq", "openai/gpt-oss-20b", ("openai/gpt-oss-20b", "groq")),
        ("https://api.x.ai/v1", None, "grok-4", ("grok-4", "x-ai")),
        ("http://gpu:8000/v1", None, "openai/gpt-oss-20b", None),
        ("https://gpu.example/v1", "vllm", "deepseek-chat", None),
        ("https://gateway.example/v1", None, "unknown", None),
    ],
)
def test_model_is_found_behind_gateway_unless_self_hosted(base_url, profile, model, listing):
    assert compute_cost(base_url, model, profile=profile) == (listing and get_list_price(*listing))


async def test_azure_deployment_is_priced_by_reported_model(start_proxy, upstream):
    upstream.script = respond_with(usage=USAGE, model="gpt-4o-mini-2024-07-18")
    proxy = await start_proxy({"protocol": "direct"}, main={"profile": "azure"})
    for deployment in ("support-prod", "gpt-4o"):
        cost = (await proxy.post_chat(model=deployment)).json()["debate"]["cost"]
        assert cost == get_list_price("gpt-4o-mini", "azure")


def test_unpriced_models_include_cascade_stages_and_fallbacks():
    stages = [
        {"protocol": "adaptive", "model": "small", "upstream": "gpu"},
        {"agents": [{"model": "gpt-4o"}, {"model": "m"}, {}], "judge": {"model": "arbiter"}},
        {"protocol": "direct", "model": "any", "upstream": "router"},
    ]
    upstreams = {
        "main": {"fallbacks": [{"upstream": "gpu", "model": "spare"}]},
        "gpu": {"base_url": "http://gpu:8000/v1"},
        "router": {"base_url": "https://openrouter.ai"},
    }
    endpoints = {"default": {"protocol": "cascade", "model": "large", "stages": stages}}
    settings = {"upstreams": upstreams, "endpoints": endpoints, "prices": PRICES}
    assert sorted(find_unpriced_models(Settings.model_validate(settings))) == [
        "arbiter on main",
        "large on main",
        "small on gpu",
        "spare on gpu",
    ]
