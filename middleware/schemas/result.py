"""The `debate` object of a response, and the stored form of a debate's result."""

from typing_extensions import TypedDict

from graphs.core.models import Json
from graphs.runtime.verdict import DecidedBy


class DebateSummary(TypedDict):
    """The `debate` object. The fields are documented in docs/api.md."""

    id: str
    protocol: str
    rounds: int
    calls: int
    cached: bool
    degraded: bool
    # `agreement` to `stage` describe the first choice. Release 0.2.0 stored only `agreement`.
    agreement: float | None
    initial_agreement: float | None
    disputed: list[str] | None
    decided_by: DecidedBy | None
    confidence: float | None
    stage: int | None
    abstained: bool
    # The Chat Completions usage of all calls, and their cost in US dollars (None if unknown).
    usage: Json
    cost: float | None


# Defaults for the keys of `DebateSummary` that data from release 0.2.0 or earlier lacks.
ADDED_SUMMARY_KEYS: Json = {
    "initial_agreement": None,
    "disputed": None,
    "decided_by": None,
    "confidence": None,
    "stage": None,
    "abstained": False,
}


class StoredResult(TypedDict):
    """A result in a cache entry, a paused debate or a decided debate.

    Release 0.2.0 rejects unknown top-level keys, so new fields belong in `debate`.
    """

    choices: list[Json]
    envelope: Json
    debate: DebateSummary
    usage: Json
    answer_usage: Json
    cost: float | None
    undecided: bool


class CacheEntry(TypedDict):
    # A `StoredResult` as JSON text, so that `checksum` covers the exact bytes.
    outcome: str
    checksum: str
