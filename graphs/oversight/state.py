"""The graph state of the protocols that have positions."""

from graphs.evidence.detections import DetectionSetJson
from graphs.oversight.details import JudgedBy
from graphs.oversight.judge import JudgeDecision
from graphs.oversight.positions import Positions
from graphs.oversight.statements import Statement
from graphs.runtime.human_review import ReviewAction
from graphs.runtime.state import DebateState


class OversightState(DebateState, total=False):
    detections: DetectionSetJson | None
    positions: Positions
    # None until a judge decides, or a failure ends the debate.
    decision: JudgeDecision | None


class JudgedDebateState(OversightState, total=False):
    """The state of `adversarial` and `consultancy`."""

    statements: list[Statement]
    # Number of completed rounds.
    round_count: int
    human_question_count: int
    # The human judge's latest action. None if the resume value was invalid.
    review_action: ReviewAction | None
    judged_by: JudgedBy | None
