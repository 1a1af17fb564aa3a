"""Build, store and read transcripts, and redact them for reviewers."""

import time
from typing import cast

import orjson

from graphs.answers import split_reasoning
from graphs.core.models import Json
from graphs.oversight.conversation import remove_images
from middleware.errors import ApiError
from middleware.schemas.transcript import (
    RecentDebate,
    Transcript,
    TranscriptEntry,
    VerdictRecord,
    serialize_choice,
    serialize_verdict,
)
from middleware.service.auth import Caller
from middleware.service.debate import Debate
from middleware.service.result import DebateResult, get_readable_text
from middleware.stores.key_value.base import KeyValueStore, ListItem
from middleware.stores.records.base import RecordStore
from middleware.stores.serialization import decode_record, encode_record

MAX_RECENT_DEBATES = 1000
# Prefixes of the per-tenant record tables for debates with a human judge.
PAUSED_TABLE, DECIDED_TABLE = "paused", "decided"


def build_transcript(debate: Debate, result: DebateResult) -> Transcript:
    debate_request = debate.debate_request
    verdicts: list[VerdictRecord] = [
        serialize_verdict(verdict, get_readable_text(verdict.response.message))
        for verdict in debate.verdicts
    ] or [{"winner": None}]
    first_choice, *other_choices = map(serialize_choice, debate.events, verdicts)
    request_json = orjson.dumps(
        {
            "model": debate_request.model,
            **debate_request.request,
            "debate": debate_request.overrides,
        }
    )
    is_too_large = len(request_json) > debate_request.settings.limits.stored_request_bytes
    verified_debate = debate_request.verified_debate
    return {
        **result.debate,
        "status": "waiting" if debate.paused else "finished",
        "endpoint": debate_request.endpoint_name,
        "shadow": debate_request.is_shadow,
        "verifies": verified_debate["id"] if verified_debate else None,
        "created": round(debate.start_time, 3),
        "seconds": round(time.time() - debate.start_time, 3),
        # The fragment avoids serializing a large request twice.
        "request": None if is_too_large else cast(Json, orjson.Fragment(request_json)),
        **first_choice,
        "other_choices": other_choices,
    }


def redact_transcript(transcript: Json) -> Json:
    """Return `transcript` without the source, reasoning, and images that judges may not see."""
    verdict = transcript.get("verdict", {})
    has_source = verdict.get("has_source", False)
    hides_images = verdict.get("hides_images") or transcript.get("docket", {}).get("hides_images")
    turns = [_redact_turn(turn, has_source) for turn in transcript["turns"]]
    redacted = {**transcript, "turns": turns}
    if request := transcript.get("request"):
        overrides = {key: value for key, value in request["debate"].items() if key != "source"}
        messages = [_redact_message(message) for message in request["messages"]]
        messages = remove_images(messages) if hides_images else messages
        redacted["request"] = {**request, "messages": messages, "debate": overrides}
    if other_choices := transcript.get("other_choices"):
        redacted["other_choices"] = [redact_transcript(choice) for choice in other_choices]
    if verdict:
        redacted["verdict"] = _redact_verdict(verdict)
    return redacted


def _redact_turn(turn: Json, has_source: bool) -> Json:
    redacted = {**turn, "thinking": ""}
    if turn["role"] == "sample":
        # A call's arguments may copy the source. `content` has the call within the word limit.
        redacted["tool_calls"] = []
    if turn["details"].get("unchecked") and (has_source or turn["details"].get("has_source")):
        redacted |= {"content": "", "answer": None, "tool_calls": []}
    return redacted


def _redact_verdict(verdict: Json) -> Json:
    """Remove the parts that a model wrote with the source in its prompt and no word limit."""
    redacted = dict(verdict)
    if verdict.get("hides_images"):
        redacted.pop("scene", None)
    if verdict.get("has_source"):
        redacted["tool_calls"] = []
        if review := verdict.get("review"):
            calls = [{"name": call.get("name"), "arguments": ""} for call in review["calls"]]
            redacted["review"] = {**review, "calls": calls}
    if verdict["winner"] is not None and "positions" in verdict:
        redacted["content"] = verdict["winner"]
    elif verdict["winner"] is not None and verdict.get("has_source"):
        redacted |= {"content": "", "answer": None}
    return redacted


def _redact_message(message: Json) -> Json:
    if message.get("role") != "assistant":
        return message
    tool_calls = {"tool_calls": message["tool_calls"]} if message.get("tool_calls") else {}
    return {"role": "assistant", "content": split_reasoning(message)[1], **tool_calls}


class TranscriptStore:
    def __init__(self, store: KeyValueStore, records: RecordStore) -> None:
        self._store = store
        self._records = records

    async def save_transcript(
        self, debate: Debate, result: DebateResult, cache_key: str | None
    ) -> None:
        debate_request, caller = debate.debate_request, debate.debate_request.caller
        entry = TranscriptEntry(transcript=build_transcript(debate, result), cache_key=cache_key)
        summary: RecentDebate = {
            **result.debate,
            "disputed": None,  # The pointers contain keys from the response.
            "endpoint": debate_request.endpoint_name,
            "created": debate.start_time,
        }
        listing = ListItem(
            _build_key(caller, "recent/"), encode_record({**summary}), MAX_RECENT_DEBATES
        )
        ttl = debate_request.settings.transcript_ttl_seconds
        await self._store.put(_build_key(caller, debate.id), encode_record({**entry}), ttl, listing)

    async def get_transcript(self, caller: Caller, debate_id: str) -> Json:
        transcript: Json = (await self._get_record(caller, debate_id))["transcript"]
        return redact_transcript(transcript) if caller.is_reviewer else transcript

    async def list_recent_debates(self, caller: Caller) -> list[Json]:
        """Return a `RecentDebate` for each recent debate, including deleted and expired ones."""
        items = await self._store.get_list(_build_key(caller, "recent/"))
        summaries = (decode_record(item, id=str, endpoint=str) for item in items)
        return [
            summary
            for summary in summaries
            if summary and caller.can_use_endpoint(summary["endpoint"])
        ]

    async def delete_transcript(self, caller: Caller, debate_id: str) -> None:
        """Also delete the debate's cache entry, which contains the response."""
        record = await self._get_record(caller, debate_id)
        if isinstance(record.get("cache_key"), str):
            await self._store.delete(record["cache_key"])
        await self._store.delete(_build_key(caller, debate_id))
        await self._records.delete(f"{DECIDED_TABLE}/{caller.tenant}", debate_id)

    async def clear_transcripts(self, caller: Caller) -> int:
        await self._records.clear(f"{DECIDED_TABLE}/{caller.tenant}")
        await self._store.delete(_build_key(caller, "recent/"))
        return await self._store.delete_prefix(_build_key(caller, ""))

    async def _get_record(self, caller: Caller, debate_id: str) -> Json:
        if "/" in debate_id:
            raise build_not_found_error()
        record = decode_record(
            await self._store.get(_build_key(caller, debate_id)), transcript=dict
        )
        # Read PAUSED first: a verdict is written to DECIDED before the paused record is deleted.
        for table in (PAUSED_TABLE, DECIDED_TABLE):
            record = record or await self._records.get(f"{table}/{caller.tenant}", debate_id)
        transcript = (record or {}).get("transcript", {})
        if (
            not record
            or "turns" not in transcript
            or not caller.can_use_endpoint(transcript["endpoint"])
        ):
            raise build_not_found_error()
        return record


def build_not_found_error() -> ApiError:
    return ApiError(404, "No such debate, or it has expired.", code="debate_not_found")


def _build_key(caller: Caller, name: str) -> str:
    return f"transcript/{caller.tenant}/{name}"
