"""Extracts and compares the answers in responses to one example."""

from collections.abc import Callable
from dataclasses import replace

import orjson

from graphs.answers import Answer, ParsedQuestion, extract_answer, is_same_answer
from graphs.core.models import Json
from graphs.core.validation import get_called_functions
from middleware.datasets.example import LETTERS, Example


class AnswerExtractor:
    """Caches each extracted answer, because variants share most of their responses."""

    def __init__(
        self, example: Example, parse_question: Callable[[Json], ParsedQuestion] = ParsedQuestion
    ) -> None:
        self.example = example
        # Without the source and images, the request lists the choices in its own text.
        has_evidence = example.source or example.images
        text_example = replace(example, source=None, images=()) if has_evidence else example
        self.question = parse_question(text_example.build_request())
        self._answers: dict[bytes, Answer | None] = {}

    async def extract_answer(self, message: Json) -> Answer | None:
        """Return None if `message` is open-ended."""
        key = build_message_key(message)
        if key not in self._answers:
            self._answers[key] = await extract_answer(self.normalize_choice(message), self.question)
        return self._answers[key]

    async def has_different_answer(self, message: Json, other_message: Json) -> bool | None:
        """Return None if both messages are open-ended and their texts differ."""
        answer = await self.extract_answer(message)
        other_answer = await self.extract_answer(other_message)
        if answer is None and other_answer is None:
            return False if build_message_key(message) == build_message_key(other_message) else None
        if answer is None or other_answer is None:
            return True
        return not await is_same_answer(answer, other_answer)

    def normalize_choice(self, message: Json) -> Json:
        """Replace the exact text of a choice, as a verdict returns it, with the choice's letter.

        The text could otherwise be parsed as the letter of a different choice.
        """
        choices, content = self.example.choices, message.get("content")
        if content in choices and len(content) > 1:
            return {"role": "assistant", "content": f"Answer: {LETTERS[choices.index(content)]}"}
        return message


def build_message_key(message: Json) -> bytes:
    """Serialize the fields of `message` that determine its answer."""
    functions = get_called_functions(message)
    return orjson.dumps([message.get("content") or "", message.get("refusal"), functions])
