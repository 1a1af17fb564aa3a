"""Compute the cost of a call from `prices`, the upstream's reported cost, or genai-prices."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from pydantic import BaseModel

from graphs.core.model_spec import ModelSpec
from graphs.core.models import Json
from graphs.runtime.settings import ProtocolSettings
from middleware.settings.profiles import resolve_profile
from middleware.settings.schema import Price, Settings, Upstream
from middleware.upstream.usage import get_token_detail, make_usage

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

# A plain HTTP URL is a gateway or a self-hosted server. Only these names imply a gateway.
_HOSTED_ONLY_MODEL_PATTERN = re.compile(
    r"(?:^|/)(?:gpt-(?!oss)|chatgpt|o\d|claude|gemini|grok|deepseek-(?:chat|reasoner))"
    r"|stral-.*latest$"
)
# The unit of xAI's `cost_in_usd_ticks`.
_TICKS_PER_DOLLAR = 10**10
_STANDARD_TIERS = (None, "auto", "default")


def compute_call_cost(
    settings: Settings,
    upstream_name: str,
    model: str,
    usage: Json,
    reported_model: object = None,
    service_tier: object = None,
) -> float | None:
    """Return the cost in US dollars, or None if the price is unknown.

    `reported_model` is the response's `model`, which resolves an alias or a deployment name.
    """
    has_other_name = isinstance(reported_model, str) and reported_model != model
    names = (str(reported_model), model) if has_other_name else (model,)
    if price := settings.prices.get(model) or settings.prices.get(names[0]):
        return _apply_configured_price(price, _count_billed_tokens(usage))
    if len(usage) > 3 and (cost := _get_reported_cost(usage)) is not None:
        return cost
    upstream = settings.upstreams[upstream_name]
    for name in names:
        if listing := _find_listing(upstream.profile, upstream.base_url, name):
            return _apply_list_price(*listing, _count_billed_tokens(usage), service_tier)
    return None


def get_service_tier(body: Json, response_metadata: Json) -> object:
    """Return the tier that served the call, or else the one that its `body` requested."""
    return response_metadata.get("service_tier") or body.get("service_tier")


def _count_billed_tokens(usage: Json) -> dict[str, int]:
    """Return the counts under genai-prices' names. Input and output include their details."""
    input_tokens = usage["prompt_tokens"]
    # Calls recorded by earlier releases may count reasoning only in `total_tokens`.
    output_tokens = max(usage["completion_tokens"], usage["total_tokens"] - input_tokens)
    counts = {"input_tokens": input_tokens, "output_tokens": output_tokens}
    details = usage.get("prompt_tokens_details")
    if isinstance(details, dict) and any(details.values()):
        read_tokens = min(get_token_detail(details, "cached_tokens"), input_tokens)
        write_tokens = min(
            get_token_detail(details, "cache_write_tokens"), input_tokens - read_tokens
        )
        audio_tokens = min(get_token_detail(details, "audio_tokens"), input_tokens)
        counts["cache_read_tokens"] = read_tokens
        if write_tokens:
            counts["cache_write_tokens"] = write_tokens
            hour_tokens = get_token_detail(usage.get("cache_creation"), "ephemeral_1h_input_tokens")
            counts["cache_write_1h_tokens"] = min(hour_tokens, write_tokens)
        if audio_tokens:
            # Chat Completions does not report cached audio, so assume the smallest overlap.
            counts["input_audio_tokens"] = audio_tokens = min(
                audio_tokens, input_tokens - write_tokens
            )
            counts["cache_audio_read_tokens"] = max(
                0, audio_tokens + read_tokens + write_tokens - input_tokens
            )
    if audio_tokens := get_token_detail(usage.get("completion_tokens_details"), "audio_tokens"):
        counts["output_audio_tokens"] = min(audio_tokens, output_tokens)
    return counts


def _apply_configured_price(price: Price, counts: dict[str, int]) -> float:
    microdollars = counts["input_tokens"] * price.input + counts["output_tokens"] * price.output
    if len(counts) > 2:
        uncached_audio_tokens = counts.get("input_audio_tokens", 0) - counts.get(
            "cache_audio_read_tokens", 0
        )
        for token_count, rate, base_rate in (
            (counts.get("cache_read_tokens", 0), price.cached_input, price.input),
            (counts.get("cache_write_tokens", 0), price.cache_write, price.input),
            (uncached_audio_tokens, price.audio_input, price.input),
            (counts.get("output_audio_tokens", 0), price.audio_output, price.output),
        ):
            if rate is not None:
                microdollars += token_count * (rate - base_rate)
    return microdollars / 1e6


def _get_reported_cost(usage: Json) -> float | None:
    cost: Any = usage.get("cost")
    if cost is not None and _is_amount(cost):
        # With the customer's own provider key, OpenRouter's `cost` is only its fee.
        details = usage.get("cost_details") if usage.get("is_byok") else None
        provider_cost = details.get("upstream_inference_cost") if isinstance(details, dict) else 0
        return float(cost + (provider_cost if _is_amount(provider_cost) else 0))
    ticks = usage.get("cost_in_usd_ticks")
    return ticks / _TICKS_PER_DOLLAR if isinstance(ticks, int) and ticks >= 0 else None


def _is_amount(value: Any) -> bool:
    return type(value) in (int, float) and value >= 0


@lru_cache(maxsize=1024)
def _find_listing(
    profile_name: str | None, base_url: str, model: str
) -> "tuple[Provider, ModelInfo] | None":
    """Find `model` in genai-prices, under the upstream's provider or else under its developer."""
    profile, model = resolve_profile(profile_name, base_url), model.lower()
    may_be_self_hosted = urlsplit(base_url).scheme != "https" and not profile.price_provider
    if profile.is_self_hosted or (
        may_be_self_hosted and not _HOSTED_ONLY_MODEL_PATTERN.search(model)
    ):
        return None
    # Imported lazily: the import takes 0.2 s, and self-hosted models do not need it.
    from genai_prices.data_snapshot import find_provider_by_id, get_snapshot

    # `calc_price` is not used for the lookup, because it caches every unknown name without limit.
    providers = get_snapshot().providers
    provider = next(
        (provider for provider in providers if re.match(provider.api_pattern, base_url)), None
    ) or (profile.price_provider and find_provider_by_id(providers, profile.price_provider))
    prefix, _, suffix = model.partition("/")
    bare_name = model.rpartition("/")[2]
    candidates = [(provider, model), (provider, bare_name)] if provider else []
    # Another host's price for an open-weight model may be far from its developer's.
    if not provider or _HOSTED_ONLY_MODEL_PATTERN.search(model):
        # Gateways name models as `PROVIDER/MODEL`.
        if suffix and (named_provider := find_provider_by_id(providers, prefix)):
            candidates.append((named_provider, suffix))
        candidates += [
            (developer, bare_name)
            for developer in providers
            if developer.model_match and developer.model_match.is_match(bare_name)
        ]
    for candidate_provider, name in candidates:
        if model_info := candidate_provider.find_model(name, all_providers=providers):
            return candidate_provider, model_info
    return None


def _apply_list_price(
    provider: "Provider", model_info: "ModelInfo", counts: dict[str, int], service_tier: object
) -> float | None:
    from genai_prices import Usage

    has_tier = isinstance(service_tier, str) and service_tier not in _STANDARD_TIERS
    context = {"service_tier": str(service_tier)} if has_tier else None
    # An explicit zero is faster than genai-prices' inference of a missing count.
    counts.setdefault("cache_read_tokens", 0)
    # genai-prices requires the overlap of cached and audio tokens, even if it is zero.
    if "input_audio_tokens" in counts and "cache_write_tokens" in counts:
        counts["cache_audio_write_tokens"] = 0
    try:
        calculation = model_info.calc_price(Usage(**counts), provider, price_context=context)
    except ValueError:
        return None
    return float(calculation.total_price)


def find_unpriced_models(settings: Settings) -> list[str]:
    """Return `MODEL on UPSTREAM` for each configured model or fallback that has no known price."""
    routes: list[tuple[str, str | None]] = []
    default_upstream = next(iter(settings.upstreams), None)
    for endpoint in settings.endpoints.values():
        for upstream_name, model in _iter_routes(endpoint.debate, default_upstream, None):
            if upstream_name is None:
                continue
            upstream = settings.upstreams[upstream_name]
            model = upstream.model or model
            routes.append((upstream_name, model))
            for fallback in upstream.fallbacks:
                fixed_model = settings.upstreams[fallback.upstream].model
                routes.append((fallback.upstream, fixed_model or fallback.model or model))
    return [
        f"{model} on {upstream_name}"
        for upstream_name, model in dict.fromkeys(routes)
        # The built-in model is free.
        if model
        and not (upstream_name == "local" and settings.upstreams[upstream_name].model)
        and not _reports_cost(settings.upstreams[upstream_name])
        and compute_call_cost(settings, upstream_name, model, make_usage(1, 1)) is None
    ]


def _reports_cost(upstream: Upstream) -> bool:
    return resolve_profile(upstream.profile, upstream.base_url).reports_cost


def _iter_routes(
    value: Any, upstream_name: str | None, model: str | None
) -> Iterator[tuple[str | None, str | None]]:
    """Yield the upstream and model of each role in `value`, with the enclosing defaults applied."""
    if isinstance(value, ProtocolSettings):
        upstream_name, model = value.upstream or upstream_name, value.model or model
        routes = [
            route for _, field in value for route in _iter_routes(field, upstream_name, model)
        ]
        if value.is_single_call or not routes:
            yield upstream_name, model
        yield from routes
    elif isinstance(value, ModelSpec):
        yield value.upstream or upstream_name, value.model or model
    elif isinstance(value, BaseModel | list):
        for item in value if isinstance(value, list) else dict(value).values():
            yield from _iter_routes(item, upstream_name, model)
