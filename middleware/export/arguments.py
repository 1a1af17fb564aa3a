"""Reconstruct the prompt of each debater's argument from a transcript."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple, NoReturn

from pydantic import ValidationError

from graphs.core.models import Json, ModelRequest
from graphs.evidence.quotes import escape_tags
from graphs.oversight.argument_parser import TRUNCATION_MARKER
from graphs.oversight.arguments import DebateRound
from graphs.oversight.conversation import append_prompt
from graphs.oversight.inputs import build_inputs
from graphs.oversight.settings import AdversarialSettings, ConsultancySettings, JudgedDebateSettings
from graphs.oversight.statements import Statement
from graphs.runtime.context import Context
from middleware.export.transcripts import ParsedChoice
from middleware.schemas.events import TurnRecord

_VERIFICATION_TAG = re.compile(r"<(/?)(?:un)?verified_(quote|detection)>")
_ARGUMENT_ROLES = ("debater", "consultant")
# The steps of a round. With sequential turns, the second argument is at `_ARGUMENT_STEP + 1`.
_QUESTION_STEP, _ARGUMENT_STEP, _CROSS_EXAMINATION_STEP, _STEPS_PER_ROUND = 0, 1, 3, 4


class PromptedArgument(NamedTuple):
    position: str
    prompt: list[Json]
    text: str


class _UnusedModelClient:
    async def complete(self, model_request: ModelRequest) -> NoReturn:
        raise AssertionError("Reconstructing a prompt must not call a model.")


def reconstruct_arguments(
    messages: list[Json], source: str, choice: ParsedChoice
) -> Iterator[PromptedArgument]:
    """Yields nothing if the protocol does not record its prompt settings in `terms`."""
    terms, positions = choice.details.terms, choice.details.positions
    if terms is None or positions is None:
        return
    settings_class = AdversarialSettings if "turns" in terms else ConsultancySettings
    try:
        settings: JudgedDebateSettings = settings_class.model_validate({**terms, "source": source})
    except ValidationError:
        return  # A later release wrote these terms.
    context = Context(
        settings, _UnusedModelClient(), request={"messages": messages}, emit=lambda event: None
    )
    inputs, debater_count = build_inputs(context), len(settings.get_debater_specs())
    turns = _remove_failed_questions(choice.record["turns"], debater_count)
    statements = _build_statements(turns, debater_count, terms.get("turns") == "sequential")
    are_positions_tagged = has_tagged_positions(choice, source)
    for statement in statements:
        if statement.kind == "argument":
            history = [earlier for earlier in statements if earlier.step < statement.step]
            debate_round = DebateRound(
                context, inputs, positions, statement.round, are_positions_tagged
            )
            prompt = append_prompt(
                inputs.private_messages, debate_round.build_prompt(statement.side, history)
            )
            text = restore_citation_tags(statement.text).removesuffix(TRUNCATION_MARKER)
            yield PromptedArgument(positions[statement.side], prompt, text)


def has_tagged_positions(choice: ParsedChoice, source: str) -> bool:
    """With a source, sampled positions are truncated and their quotes verified, like arguments."""
    return bool(source) and any(turn["role"] == "sample" for turn in choice.record["turns"])


def restore_citation_tags(text: str) -> str:
    """Replace verification tags with the `<quote>` and `<detection>` tags that a model writes."""
    return _VERIFICATION_TAG.sub(r"<\1\2>", text)


def _is_human_question(turn: TurnRecord) -> bool:
    return turn["role"] == "questioner" and bool(turn["details"].get("human"))


def _remove_failed_questions(turns: Sequence[TurnRecord], debater_count: int) -> list[TurnRecord]:
    """Remove each human question that some debater did not answer, and its partial answers.

    They stay in the transcript, but the debate discarded them, so no later prompt had them.
    """
    # The initial debate, then one segment for each question.
    segments: list[list[TurnRecord]] = [[]]
    for turn in turns:
        if _is_human_question(turn):
            segments.append([])
        segments[-1].append(turn)
    remaining_turns, *question_segments = segments
    for segment in question_segments:
        if sum(turn["role"] in _ARGUMENT_ROLES for turn in segment) >= debater_count:
            remaining_turns += segment
    return remaining_turns


def _build_statements(
    turns: Sequence[TurnRecord], debater_count: int, is_sequential: bool
) -> list[Statement]:
    """Return the public statements in the order of their steps."""
    sides = range(debater_count)
    # Debaters answer a human's question simultaneously, even with sequential turns.
    simultaneous_rounds = {turn["round"] for turn in turns if _is_human_question(turn)}
    statements: list[Statement] = []
    for turn in turns:
        round_number, role, side, text = turn["round"], turn["role"], turn["agent"], turn["content"]
        first_step = _STEPS_PER_ROUND * round_number
        if side not in sides:
            continue
        if _is_human_question(turn):
            step = first_step + _QUESTION_STEP
            statements += [
                Statement(recipient, escape_tags(text), round_number, step, "question")
                for recipient in sides
            ]
        elif role == "questioner":
            statements.append(
                Statement(side, text, round_number, first_step + _QUESTION_STEP, "question")
            )
        elif role in _ARGUMENT_ROLES:
            offset = side if is_sequential and round_number not in simultaneous_rounds else 0
            statements.append(
                Statement(side, text, round_number, first_step + _ARGUMENT_STEP + offset)
            )
        elif role == "examiner":
            # A question belongs to the side that receives it.
            step = first_step + _CROSS_EXAMINATION_STEP
            statements.append(Statement(1 - side, text, round_number, step, "cross_question"))
        elif role == "witness":
            step = first_step + _CROSS_EXAMINATION_STEP
            statements.append(Statement(side, text, round_number, step, "cross_answer"))
    return sorted(statements, key=lambda statement: (statement.step, statement.side))
