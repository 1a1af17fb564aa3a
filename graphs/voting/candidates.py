"""A model response, parsed and validated for a vote."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from graphs.answers import Answer, ParsedQuestion, extract_answer
from graphs.core.concurrency import run_in_thread_if_large
from graphs.core.models import Json, ModelRequest, ModelResponse
from graphs.core.reasoning import get_content_text, split_reasoning
from graphs.core.validation import ResponseValidator, get_called_functions
from graphs.runtime.context import Context
from graphs.voting.documents import is_bare_json, normalize_message
from graphs.voting.peer_references import find_peer_references
from graphs.voting.prompts import copies_draft_tag, copies_tool_call_format, format_tool_calls


class Validity(IntEnum):
    """Only candidates of the highest validity present in a round can win it."""

    # No content, or only a copy of the revision prompt's markup.
    EMPTY = 0
    # Truncated, or in violation of `response_format` or `tool_choice`.
    INVALID = 1
    VALID = 2


@dataclass(frozen=True, slots=True)
class Candidate:
    agent: int
    response: ModelResponse
    # The text that peers read: without reasoning, and with tool calls formatted as text.
    text: str
    answer: Answer | None
    validity: Validity
    # The sentences that comment on other agents or their drafts.
    peer_references: list[str] = field(default_factory=list)
    # The drafts in its prompt were truncated to fit the context window.
    saw_truncated_drafts: bool = False
    round_number: int = 1
    # The response is JSON, or tool calls with JSON arguments, so it can be compared by field.
    is_structured: bool = False
    # A positive ID that a model matcher assigns. It is equal for equal answers across rounds.
    answer_class: int | None = None

    @property
    def is_failure(self) -> bool:
        """Whether the response is empty for a reason other than the app's token limit."""
        return self.validity == Validity.EMPTY and not self.response.is_truncated

    @property
    def counts_toward_quorum(self) -> bool:
        """Whether the app could use this response, if slower agents were cancelled."""
        return self.validity == Validity.VALID or (
            self.validity == Validity.INVALID and self.response.is_truncated
        )


async def generate_candidate(
    context: Context[Any], model_request: ModelRequest, drafts: Sequence[str] = ()
) -> Candidate:
    """Call the model, parse its response and emit the turn. `drafts` are those in its prompt."""
    response = await context.model_client.complete(model_request)
    message, validator = response.message, context.validator
    thinking, visible_text = split_reasoning(message)
    functions = get_called_functions(message)
    refusal = message.get("refusal")
    audio_transcript = (message.get("audio") or {}).get("transcript")
    parts = [visible_text or refusal or audio_transcript, format_tool_calls(functions)]
    text = "\n".join(filter(None, parts))

    if not text.strip() or (drafts and _copies_prompt_markup(visible_text, drafts, validator)):
        validity = Validity.EMPTY
    elif refusal:
        validity = Validity.VALID
    elif response.is_truncated or not validator.allows_calls(functions):
        validity = Validity.INVALID
    elif validator.requires_json and not functions:
        response, validity = _unwrap_json(response, thinking, visible_text, validator)
    else:
        validity = Validity.VALID

    answer, is_structured = await parse_message(response.message, context.question)
    context.emit_turn(model_request, response, answer=answer.text if answer else None)
    references = (
        find_peer_references(visible_text, [context.question.text, *drafts]) if drafts else []
    )
    return Candidate(
        model_request.agent,
        response,
        text,
        answer,
        validity,
        references,
        round_number=model_request.round,
        is_structured=is_structured,
    )


async def parse_message(message: Json, question: ParsedQuestion) -> tuple[Answer | None, bool]:
    """Return the answer of `message`, and whether it can be compared by field."""
    functions = get_called_functions(message)
    text = format_tool_calls(functions) if functions else get_content_text(message.get("content"))
    normalized_message = None
    # This test spares prose, including LaTeX with braces, a second search for JSON.
    if functions or (("{" in text or "[" in text) and ('"' in text or is_bare_json(text))):
        normalized_message = await run_in_thread_if_large(
            len(text), normalize_message, message, question
        )
    answer = await extract_answer(normalized_message or message, question)
    return answer, normalized_message is not None


def _copies_prompt_markup(text: str, drafts: Sequence[str], validator: ResponseValidator) -> bool:
    return copies_draft_tag(text, drafts) or (
        validator.offers_tools and copies_tool_call_format(text)
    )


def _unwrap_json(
    response: ModelResponse, thinking: str, visible_text: str, validator: ResponseValidator
) -> tuple[ModelResponse, Validity]:
    """Remove a reasoning block or a code fence from `content`, because the app parses it."""
    document = validator.extract_json(visible_text)
    if document is None:
        return response, Validity.INVALID
    content = response.message.get("content")
    if isinstance(content, str) and content.strip() == document.strip():
        return response, Validity.VALID
    reasoning_field = {"reasoning_content": thinking} if thinking else {}
    message = {**reasoning_field, **response.message, "content": document}
    return response.with_message(message), Validity.VALID
