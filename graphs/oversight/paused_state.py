"""The stored format of a debate that waits for a human judge."""

from typing import TypedDict, cast

from graphs.core.errors import StateVersionError
from graphs.core.models import Json
from graphs.evidence.detections import DetectionSetJson
from graphs.oversight.positions import Positions, PositionsJson
from graphs.oversight.state import JudgedDebateState
from graphs.oversight.statements import Statement, StatementJson
from graphs.runtime.execution import StateUpdate

STATE_VERSION = 1


class PausedStateJson(TypedDict):
    version: int
    sides: PositionsJson
    statements: list[StatementJson]
    round: int
    # Number of questions that the human judge has asked.
    asked: int
    scene: DetectionSetJson | None


def serialize_paused_state(state: JudgedDebateState) -> PausedStateJson:
    return {
        "version": STATE_VERSION,
        "sides": state["positions"].to_json(),
        "statements": [statement.to_json() for statement in state["statements"]],
        "round": state["round_count"],
        "asked": state["human_question_count"],
        "scene": state["detections"],
    }


def deserialize_paused_state(data: Json) -> StateUpdate:
    """Raises `StateVersionError` unless `data` has version `STATE_VERSION`."""
    if data.get("version") != STATE_VERSION:
        raise StateVersionError(data.get("version"), STATE_VERSION)
    paused_state = cast("PausedStateJson", data)
    return {
        "positions": Positions.from_json(paused_state["sides"]),
        "statements": [Statement.from_json(statement) for statement in paused_state["statements"]],
        "round_count": paused_state["round"],
        "human_question_count": paused_state["asked"],
        "detections": paused_state["scene"],
    }
