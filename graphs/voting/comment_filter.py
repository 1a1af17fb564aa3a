"""Remove comments on the drafts from text that is already being streamed."""

import re
from collections.abc import Sequence

from graphs.voting.peer_references import (
    REFERENCE_PREFIXES,
    find_peer_references,
    remove_peer_references,
)

# The period of a list number does not end a sentence.
_BOUNDARY = re.compile(r"\n|[^\d\s][.!?] ")
_SENTENCE_END = re.compile(r"(?<=[.!?]) +(?=[^\sa-z])|\n")
_CODE_FENCES = ("```", "~~~")
_PREFIX_FRAGMENTS = frozenset(
    prefix[:length] for prefix in REFERENCE_PREFIXES for length in range(1, len(prefix))
)
_MAX_SENTENCE_CHARACTERS = 400


class CommentFilter:
    """Delays only a sentence that starts like a comment, until that sentence is complete."""

    def __init__(self, topic_texts: Sequence[str]) -> None:
        self._topic_texts = topic_texts
        self._pending_text = ""
        # The output since the last newline.
        self._line = ""
        self._is_in_code = False
        self.has_edits = False

    def filter_fragment(self, fragment: str, *, is_final: bool = False) -> str:
        """Return the text that can be sent now. With `is_final`, nothing remains pending."""
        text, output = self._pending_text + fragment, []
        while text:
            if self._may_start_comment(text):
                sentence_end = _SENTENCE_END.search(text)
                if not (sentence_end or is_final or len(text) > _MAX_SENTENCE_CHARACTERS):
                    break
                length = sentence_end.end() if sentence_end else len(text)
                span = self._edit_sentence(text[:length])
            else:
                overlap = self._line[-2:]
                boundary = _BOUNDARY.search(overlap + text)
                length = boundary.end() - len(overlap) if boundary else len(text)
                span = text[:length]
            text = text[length:]
            output.append(span)
            self._line += span
            if span.endswith("\n"):
                self._is_in_code ^= sum(map(self._line.count, _CODE_FENCES)) % 2 == 1
                self._line = ""
        self._pending_text = text
        return "".join(output)

    def _may_start_comment(self, text: str) -> bool:
        if self._is_in_code or (self._line and not _BOUNDARY.fullmatch(self._line[-3:])):
            return False
        opening = text[:_MAX_SENTENCE_CHARACTERS].lower()
        return opening in _PREFIX_FRAGMENTS or opening.startswith(REFERENCE_PREFIXES)

    def _edit_sentence(self, span: str) -> str:
        sentence = span.rstrip()
        # Later in a response, an apology or "another model" is likely to be content.
        if "draft" not in sentence.lower():
            return span
        comments = find_peer_references(self._line + sentence, self._topic_texts)
        edited = remove_peer_references(sentence, comments)
        if edited == sentence:
            return span
        self.has_edits = True
        keeps_whitespace = edited or (self._line and span.endswith("\n"))
        return edited + span[len(sentence) :] if keeps_whitespace else ""
