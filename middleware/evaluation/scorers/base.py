"""The interface for scoring responses against an example's label."""

from abc import ABC, abstractmethod
from typing import ClassVar

from graphs.core.models import Json
from middleware.datasets.example import Example
from middleware.evaluation.extraction import build_message_key


class Scorer(ABC):
    """Scores responses to one example. Subclasses implement `compute_score`."""

    # True if computing a score costs a model call.
    is_model_graded: ClassVar[bool] = False

    def __init__(self, example: Example) -> None:
        self.example = example
        self._scores: dict[bytes, bool | None] = {}

    async def score_response(self, message: Json) -> bool | None:
        """Return whether `message` is correct, or None if there is no label or grading failed.

        Scores are cached, because variants share most of their responses.
        """
        if self.example.label is None:
            return None
        key = build_message_key(message)
        if key not in self._scores:
            self._scores[key] = await self.compute_score(message)
        return self._scores[key]

    @abstractmethod
    async def compute_score(self, message: Json) -> bool | None:
        """Compare `message` with `example.label`, which is set. Return None if grading fails."""
