"""Scores a response by comparing its extracted answer with the label."""

import re
from decimal import Decimal

from graphs.answers import matches_label, split_reasoning
from graphs.core.models import Json
from middleware.evaluation.extraction import AnswerExtractor
from middleware.evaluation.scorers.base import Scorer

_PERCENT_PATTERN = re.compile(r"%|per ?cent", re.IGNORECASE)


class MatchScorer(Scorer):
    def __init__(self, extractor: AnswerExtractor) -> None:
        super().__init__(extractor.example)
        self._extractor = extractor

    async def compute_score(self, message: Json) -> bool:
        labels = (self.example.label, *self.example.alternative_labels)
        if self.example.substring_match:
            text = split_reasoning(message)[1]
            if self.example.substring_match == "icontains":
                return any(str(label).casefold() in text.casefold() for label in labels)
            return any(str(label) in text for label in labels)
        message, question = self._extractor.normalize_choice(message), self._extractor.question
        label = self.example.label
        for label_form in (*labels, self.example.label_as_date):
            if label_form is not None and await matches_label(message, label_form, question):
                return True
        # A workbook stores a cell displayed as 25% as the number 0.25.
        answer = (
            await self._extractor.extract_answer(message) if type(label) in (int, float) else None
        )
        if answer is None or not _PERCENT_PATTERN.search(answer.text):
            return False
        return await matches_label(message, f"{Decimal(str(label)).scaleb(2):f}%", question)
