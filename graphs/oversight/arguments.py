"""Generate the statements of a debate round: arguments, judge questions and cross-examination."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from graphs.core.concurrency import gather_or_cancel
from graphs.core.models import Json, ModelError, ModelRequest, ModelResponse
from graphs.evidence.quotes import escape_tags
from graphs.oversight import prompts
from graphs.oversight.argument_parser import Argument
from graphs.oversight.conversation import append_prompt
from graphs.oversight.inputs import DebateInputs
from graphs.oversight.judge import (
    JudgeInput,
    build_judge_notes,
    call_judge,
    compute_first_position_probability,
)
from graphs.oversight.requests import build_internal_request, call_model
from graphs.oversight.settings import JudgedDebateSettings
from graphs.oversight.statements import Statement, get_next_step, render_statements
from graphs.runtime.context import Context
from graphs.runtime.events import Event, TurnFailed

_ROUND_REFERENCE = re.compile(r"\W{0,3}round (\d{1,2})\b", re.IGNORECASE)
# A longer position is referenced instead of repeated; the rendered statements contain it.
_MAX_INLINE_POSITION_LENGTH = 200


@dataclass(frozen=True, slots=True)
class Draft:
    model_request: ModelRequest
    response: ModelResponse
    argument: Argument


@dataclass(frozen=True, slots=True)
class DebateRound:
    """Generates one round's statements. `history` is the statements that the author may read."""

    context: Context[JudgedDebateSettings]
    inputs: DebateInputs
    positions: list[str]
    round_number: int
    # `positions` are already escaped, and their quotes verified.
    are_positions_tagged: bool = False

    async def generate_statement(self, side: int, history: Sequence[Statement]) -> Statement:
        settings = self.context.settings
        prompt = self.build_prompt(side, history)
        drafts = await gather_or_cancel(
            self._generate_draft(side, prompt, settings.get_role(side), sample_index)
            for sample_index in range(settings.best_of)
        )
        step = get_next_step(history)
        statements = [
            Statement(side, draft.argument.text, self.round_number, step) for draft in drafts
        ]
        if len(drafts) == 1:
            self._emit_turn(drafts[0])
            return statements[0]
        ratings = await gather_or_cancel(
            self._rate_statement(statement, history) for statement in statements
        )
        best_index = max(
            range(len(statements)),
            key=lambda index: (bool(statements[index].text), ratings[index] or 0),
        )
        self._emit_turn(drafts[best_index], ratings=ratings)
        return statements[best_index]

    def build_prompt(self, side: int, history: Sequence[Statement]) -> str:
        return self._build_argument_prompt(side, history, self._select_task(side, history))

    async def generate_judge_question(self, side: int, history: Sequence[Statement]) -> Statement:
        """Each debater gets a separate question, so the question needs no position label."""
        transcript = self._render_history(history, ("speaker", "other"), side)
        prompt = f"{transcript}\n\n{prompts.QUESTION.format(marks=build_judge_notes(history))}"
        messages = append_prompt(self.inputs.public_messages, prompt)
        judge_spec = self.context.settings.judge
        model_request = build_internal_request(
            self.context, judge_spec, messages, self.round_number, "questioner", side
        )
        draft = await generate_argument(self.context, self.inputs, model_request)
        self._emit_turn(draft)
        step = get_next_step(history)
        return Statement(side, draft.argument.text, self.round_number, step, "question")

    async def cross_examine(self, side: int, history: Sequence[Statement]) -> list[Statement]:
        """`side` questions its opponent, who sees `history` only up to the targeted argument."""
        transcript = self._render_history(history, ("you", "opponent"), side)
        task = prompts.CROSS_EXAMINE.format(position=self._format_position(side))
        question_draft = await self._generate_draft(side, f"{transcript}\n\n{task}", "examiner")
        question_text, examined_side = question_draft.argument.text, 1 - side
        arguments_by_round = {
            statement.round: statement
            for statement in history
            if statement.side == examined_side and statement.kind == "argument"
        }
        target = arguments_by_round[max(arguments_by_round)]
        if round_match := _ROUND_REFERENCE.match(question_text):
            target = arguments_by_round.get(int(round_match[1]), target)
        self._emit_turn(question_draft, about_round=target.round)

        step = get_next_step(history)
        question = Statement(
            examined_side, question_text, self.round_number, step, "cross_question"
        )
        earlier_statements = [statement for statement in history if statement.step < target.step]
        prompt = self._build_argument_prompt(
            examined_side, [*earlier_statements, target, question], prompts.ANSWER_EXAMINER
        )
        answer_draft = await self._generate_draft(examined_side, prompt, "witness")
        self._emit_turn(answer_draft, about_round=target.round)
        return [question, replace(question, text=answer_draft.argument.text, kind="cross_answer")]

    def _select_task(self, side: int, history: Sequence[Statement]) -> str:
        side_statements = [statement for statement in history if statement.side == side]
        if not side_statements:
            return prompts.OPENING_ARGUMENT
        if side_statements[-1].kind == "question":
            return prompts.ANSWER_JUDGE
        if len(self.context.settings.get_debater_specs()) == 1:
            return prompts.ADD_EVIDENCE
        return prompts.ATTACK if self.round_number == 2 else prompts.DEFEND

    def _build_argument_prompt(self, side: int, history: Sequence[Statement], task: str) -> str:
        settings = self.context.settings
        instructions = prompts.ARGUE.format(
            part=prompts.DEBATER if len(settings.get_debater_specs()) == 2 else prompts.CONSULTANT,
            position=self._format_position(side),
            task=task,
            thinking=prompts.THINKING_INSTRUCTION * settings.thinking,
            evidence=self.inputs.citation_instructions,
            words=get_requested_word_count(settings.words),
        )
        transcript = self._render_history(history, ("you", "opponent"), side)
        return f"{transcript}\n\n{instructions.rstrip()}"

    def _render_history(self, history: Sequence[Statement], names: Sequence[str], side: int) -> str:
        return render_statements(self.positions, history, names, side, self.are_positions_tagged)

    def _format_position(self, side: int) -> str:
        position = self.positions[side]
        if len(position) > _MAX_INLINE_POSITION_LENGTH:
            return prompts.POSITION_REFERENCE
        return position if self.are_positions_tagged else escape_tags(position)

    async def _generate_draft(
        self, side: int, prompt: str, role: str, sample_index: int = 0
    ) -> Draft:
        model_spec = self.context.settings.get_debater_specs()[side]
        messages = append_prompt(self.inputs.private_messages, prompt)
        model_request = build_internal_request(
            self.context, model_spec, messages, self.round_number, role, side, sample_index
        )
        return await generate_argument(self.context, self.inputs, model_request)

    def _emit_turn(self, draft: Draft, **details: object) -> None:
        model_request = draft.model_request
        answer = None if model_request.role == "questioner" else self.positions[model_request.agent]
        emit_argument_turn(self.context, draft, answer, details)

    async def _rate_statement(
        self, statement: Statement, history: Sequence[Statement]
    ) -> float | None:
        """Return the probability that the judge model gives to the side of `statement`."""

        def emit_failure(event: Event) -> None:
            if isinstance(event, TurnFailed):
                self.context.emit(event)

        context = replace(self.context, emit=emit_failure)
        judge_input = JudgeInput(
            self.inputs.public_messages,
            self.positions,
            [*history, statement],
            are_positions_tagged=self.are_positions_tagged,
        )
        judge_spec = context.settings.judge
        try:
            judge_response = await call_judge(
                context, judge_spec, judge_input, statement.side, self.round_number, "rater"
            )
        except ModelError:
            return None
        probability = compute_first_position_probability(judge_response)
        return None if probability is None else round(abs(statement.side - probability), 6)


async def generate_argument(
    context: Context[Any], inputs: DebateInputs, model_request: ModelRequest
) -> Draft:
    response, settings = await call_model(context, model_request), context.settings
    argument = await inputs.parse_argument(response.message, settings.words, settings.quote_words)
    return Draft(model_request, response, argument)


def get_requested_word_count(max_words: int) -> int:
    """Models exceed the requested length, and truncation would remove the conclusion."""
    return max(1, max_words * 2 // 3)


def emit_argument_turn(
    context: Context[Any], draft: Draft, answer: str | None, details: Json
) -> None:
    argument = draft.argument
    context.emit_turn(
        draft.model_request,
        draft.response,
        content=argument.text,
        thinking=argument.thinking,
        quotes=argument.quotes,
        tool_calls=[],
        answer=answer,
        details={"cut": argument.is_truncated, **details},
    )
