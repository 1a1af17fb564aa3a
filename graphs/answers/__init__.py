"""Extract and compare the answers of replies, for voting, early stopping, metrics and scoring.

`extraction` converts a reply to an `Answer`, and `matching` groups equal answers. `structured`
handles JSON and tool calls, and `facts` the free text around an answer. Other text is parsed by
three packages, each of which imports only the later ones:

    prose/       selects the sentence  "Let me see. So she has 18 eggs left. Anything else?"
    statements/  selects the span      "So she has 18 eggs left."
    values/      parses the value      "18 eggs"

Each step uses the `ParsedQuestion`, and the word lists in `lexicon/`.
"""

from graphs.answers.answer import Answer
from graphs.answers.extraction import extract_answer, parse_reply_json
from graphs.answers.labels import matches_label, parse_label
from graphs.answers.matching import AnswerGroups, group_answers, is_same_answer
from graphs.answers.question import ParsedQuestion
from graphs.answers.similarity import find_medoid_index
from graphs.answers.structured.fields import is_commentary_field
from graphs.answers.structured.leaves import compute_leaf_key, parse_leaf
from graphs.core.reasoning import split_reasoning

__all__ = [
    "Answer",
    "AnswerGroups",
    "ParsedQuestion",
    "compute_leaf_key",
    "extract_answer",
    "find_medoid_index",
    "group_answers",
    "is_commentary_field",
    "is_same_answer",
    "matches_label",
    "parse_label",
    "parse_leaf",
    "parse_reply_json",
    "split_reasoning",
]
