"""The reasons why a debate produces no training data."""

from enum import StrEnum


class SkipReason(StrEnum):
    """The values are the public keys of `left_out` in the `--json` output."""

    UNDECIDED = "undecided"
    DEGRADED = "degraded"
    WAITING = "waiting"
    UNCONTESTED = "uncontested"
    NO_REQUEST = "no_request"
    NO_SOURCE = "no_source"
    NOT_TEXT = "not_text"
    DUPLICATE = "duplicate"
    FILTERED = "filtered"


class SkipTranscript(Exception):
    """Signals that a debate is skipped. `TrainingDataExporter` catches and counts it."""

    def __init__(self, reason: SkipReason) -> None:
        super().__init__(reason)
        self.reason = reason
