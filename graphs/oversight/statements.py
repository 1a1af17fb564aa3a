"""The public statements of a debate, and their rendering in prompts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self, TypedDict

from graphs.evidence.quotes import escape_tags

_EMPTY_ARGUMENT = "(says nothing)"


StatementKind = Literal["argument", "question", "cross_question", "cross_answer"]


class StatementJson(TypedDict):
    side: int
    text: str
    round: int
    step: int
    kind: StatementKind


@dataclass(frozen=True, slots=True)
class Statement:
    # Index of the position that the statement defends, or whose debater it questions.
    side: int
    # Already escaped, so it is safe to include in a prompt.
    text: str
    round: int = 1
    # Statements with the same `step` were generated concurrently.
    step: int = 0
    kind: StatementKind = "argument"

    def to_json(self) -> StatementJson:
        return {
            "side": self.side,
            "text": self.text,
            "round": self.round,
            "step": self.step,
            "kind": self.kind,
        }

    @classmethod
    def from_json(cls, data: StatementJson) -> Self:
        return cls(data["side"], data["text"], data["round"], data["step"], data["kind"])


_TEMPLATES = {
    "argument": '<argument for="{name}" round="{round}">\n{text}\n</argument>',
    "question": '<question from="judge" to="{name}">\n{text}\n</question>',
    "cross_question": '<question from="cross-examiner" to="{name}">\n{text}\n</question>',
    "cross_answer": '<argument for="{name}" under="cross-examination">\n{text}\n</argument>',
}


def render_statements(
    positions: Sequence[str],
    statements: Sequence[Statement],
    names: Sequence[str],
    first_side: int = 0,
    are_positions_tagged: bool = False,
) -> str:
    """Render the positions and statements. `first_side` is `names[0]`, and leads in each step.

    `are_positions_tagged` means that `positions` are already escaped and their quotes verified.
    """
    escaped_positions = positions if are_positions_tagged else list(map(escape_tags, positions))
    name_by_side = {first_side: names[0], 1 - first_side: names[1]}
    answers = [
        f'<answer id="{name_by_side[side]}">{escaped_positions[side]}</answer>'
        for side in name_by_side
    ]
    rendered_statements = [
        _TEMPLATES[statement.kind].format(
            name=name_by_side[statement.side],
            round=statement.round,
            text=statement.text or _EMPTY_ARGUMENT,
        )
        for statement in sorted(
            statements, key=lambda statement: (statement.step, statement.side != first_side)
        )
    ]
    return "\n".join([*answers, *rendered_statements])


def get_next_step(statements: Sequence[Statement]) -> int:
    return statements[-1].step + 1 if statements else 0
