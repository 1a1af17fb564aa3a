"""Select the medoid of several texts by cosine similarity."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from graphs.answers.lexicon import UNSPACED_SCRIPTS
from graphs.answers.text import truncate_middle
from graphs.answers.values.numerals import convert_number_words
from graphs.core.concurrency import run_in_thread_if_large

# Operators are tokens, so that code with `<` differs from code with `<=`. Punctuation is not.
_TOKEN = re.compile(
    rf"[{UNSPACED_SCRIPTS}]|[^\s!-/:-@\[-`{{-~{UNSPACED_SCRIPTS}]+"
    r"|[-+*/%<>=&|^~]{1,3}|!=*(?=[\w(]|(?<==))"
)
_EXCERPT_CHARACTERS = 10_000
# In a short text, one token can decide the medoid, so "thirty" must equal "30".
_SHORT_TEXT_CHARACTERS = 400


async def find_medoid_index(texts: Sequence[str]) -> int:
    """Return the index of the text most similar to the others. The lowest index wins a tie."""
    # Tokenizing is about five times faster per character than answer extraction.
    return await run_in_thread_if_large(sum(map(len, texts)) // 5, _compute_medoid_index, texts)


def _compute_medoid_index(texts: Sequence[str]) -> int:
    """Sum the cosine similarities through the centroid, in linear time."""
    feature_sets = [_extract_features(text) for text in texts]
    weights = [1 / math.sqrt(len(features) or 1) for features in feature_sets]
    centroid: defaultdict[object, float] = defaultdict(float)
    for features, weight in zip(feature_sets, weights, strict=True):
        for feature in features:
            centroid[feature] += weight
    scores = [
        # Subtract the self-similarity of 1, so that an empty text scores lowest.
        round(weight * math.fsum(map(centroid.__getitem__, features)) - 1, 9)
        for features, weight in zip(feature_sets, weights, strict=True)
    ]
    return scores.index(max(scores)) if scores else 0


def _extract_features(text: str) -> set[object]:
    """Return the unigrams and bigrams. In scripts without spaces, each character is a token."""
    if len(text) <= _SHORT_TEXT_CHARACTERS:
        text = convert_number_words(text, "en")
    tokens = _TOKEN.findall(
        truncate_middle(text, _EXCERPT_CHARACTERS, _EXCERPT_CHARACTERS).casefold()
    )
    return {*tokens, *pairwise(tokens)}
