"""The response cache: its key, and the rules for what is stored."""

import hashlib
from collections.abc import Sequence

import orjson

from graphs.core.models import Json
from graphs.runtime.verdict import Verdict
from middleware.schemas.result import CacheEntry
from middleware.service.debate import Debate
from middleware.service.request import DebateRequest
from middleware.service.result import DebateResult, parse_result, serialize_result
from middleware.stores.key_value.base import KeyValueStore
from middleware.stores.serialization import decode_record, encode_record

# These fields cannot affect a response. Every other field is in the key, including unknown ones.
_IGNORED_FIELDS = frozenset(
    {"user", "safety_identifier", "metadata", "store", "prompt_cache_key", "prompt_cache_retention"}
)
# A model generates properties in schema order, so key order is significant in these fields.
_ORDER_SENSITIVE_FIELDS = ("tools", "functions", "response_format")


def _accepts_any_result(debate_request: DebateRequest) -> bool:
    """Return True if a result may be reused without a unanimous first round."""
    return debate_request.endpoint.cache == "always" or debate_request.is_deterministic


def is_cacheable(debate_request: DebateRequest) -> bool:
    """Return False if caching is disabled, or if the request's `temperature` rules it out."""
    if not (debate_request.reads_cache or debate_request.writes_cache):
        return False
    return _accepts_any_result(debate_request) or "temperature" not in debate_request.request


def is_shared(debate_request: DebateRequest) -> bool:
    """Return True if identical concurrent requests may subscribe to one debate."""
    return _accepts_any_result(debate_request) and debate_request.reads_cache


def compute_cache_key(debate_request: DebateRequest) -> str:
    request = {
        key: value for key, value in debate_request.request.items() if key not in _IGNORED_FIELDS
    }
    ordered_values = [request.pop(key, None) for key in _ORDER_SENSITIVE_FIELDS]
    if isinstance(request.get("temperature"), int):
        request["temperature"] = float(request["temperature"])
    configuration = [
        debate_request.endpoint_digest,
        debate_request.endpoint.protocol,
        debate_request.model,
        debate_request.choice_count,
        debate_request.overrides,
    ]
    digest = hashlib.sha256(orjson.dumps([configuration, request], option=orjson.OPT_SORT_KEYS))
    digest.update(orjson.dumps(ordered_values))
    return f"cache/{debate_request.caller.tenant}/{digest.hexdigest()}"


class ResultCache:
    def __init__(self, store: KeyValueStore) -> None:
        self._store = store

    async def get_result(self, key: str) -> DebateResult | None:
        """Return the stored result, with the usage and cost of the debate that produced it."""
        entry = decode_record(await self._store.get(key), outcome=str, checksum=str)
        if entry is None or entry["checksum"] != _compute_checksum(key, entry["outcome"]):
            return None
        return parse_result(orjson.loads(entry["outcome"]))

    async def store_if_reusable(self, key: str, debate: Debate, result: DebateResult) -> None:
        debate_request = debate.debate_request
        if _is_reusable(debate_request, debate.verdicts):
            text = orjson.dumps(serialize_result(result)).decode()
            entry = CacheEntry(outcome=text, checksum=_compute_checksum(key, text))
            await self._store.put(
                key, encode_record({**entry}), debate_request.endpoint.cache_ttl_seconds
            )

    async def clear_tenant(self, tenant: str) -> int:
        return await self._store.delete_prefix(f"cache/{tenant}/")


def _is_reusable(debate_request: DebateRequest, verdicts: Sequence[Verdict]) -> bool:
    if not all(_is_complete(verdict) for verdict in verdicts):
        return False
    if debate_request.endpoint.cache == "always":
        return True
    is_stable = debate_request.is_deterministic or all(verdict.unanimous for verdict in verdicts)
    return is_stable and not any(verdict.is_refusal for verdict in verdicts)


def _is_complete(verdict: Verdict) -> bool:
    if verdict.degraded or verdict.response.is_truncated or verdict.winner is None:
        return False
    return not _is_empty(verdict.response.message)


def _is_empty(message: Json) -> bool:
    fields = ("content", "tool_calls", "function_call", "refusal", "audio")
    return not any(message.get(field) for field in fields)


def _compute_checksum(key: str, text: str) -> str:
    return hashlib.sha256(f"{key}{text}".encode()).hexdigest()[:16]
