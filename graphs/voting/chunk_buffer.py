"""Buffer a streamed judge until it has started a response that the app may receive."""

import re
from collections.abc import Callable, Sequence

from graphs.core.models import Json, ModelResponse
from graphs.core.reasoning import THINKING_BLOCKS
from graphs.voting.comment_filter import CommentFilter
from graphs.voting.peer_references import REFERENCE_PREFIXES, find_peer_references
from graphs.voting.prompts import DRAFT_TAG

_PENDING_PREFIXES = tuple(
    prefix.lower() for prefix in (*THINKING_BLOCKS, DRAFT_TAG, *REFERENCE_PREFIXES)
)
_SENTENCE_END = re.compile(r"[.!?]\s|\n")
# A shorter first sentence, such as "You're right.", may only introduce a comment on the drafts.
_MIN_OPENING_CHARACTERS = 20
_MAX_OPENING_CHARACTERS = 300


class ChunkBuffer:
    """While nothing has been forwarded, the response can still be edited or replaced."""

    def __init__(
        self, forward_chunk: Callable[[Json], None], topic_texts: Sequence[str] = ()
    ) -> None:
        self._forward_chunk = forward_chunk
        self._topic_texts = topic_texts
        self._comment_filter = CommentFilter(topic_texts)
        self._forwarded_fragments: list[str] = []
        # The number of characters of leading reasoning that are still to be forwarded unfiltered.
        self._reasoning_length = 0
        self._chunks: list[Json] = []
        self._text = ""
        # The response starts with markup or a comment on the drafts, so is buffered to its end.
        self._is_blocked = False
        self.is_flushed = False

    def add_chunk(self, chunk: Json) -> None:
        if self.is_flushed:
            self._forward_filtered(chunk)
            return
        self._chunks.append(chunk)
        if self._is_blocked:
            return
        self._text = text = _skip_reasoning(self._text + _get_content(chunk))
        if text.lower().startswith(DRAFT_TAG):
            self._is_blocked = True
        elif not text.lower().startswith(REFERENCE_PREFIXES):
            self.is_flushed = not any(
                prefix.startswith(text[: len(prefix)].lower()) for prefix in _PENDING_PREFIXES
            )
        elif (
            _SENTENCE_END.search(text, _MIN_OPENING_CHARACTERS)
            or len(text) > _MAX_OPENING_CHARACTERS
        ):
            self._is_blocked = bool(find_peer_references(text, self._topic_texts))
            self.is_flushed = not self._is_blocked
        if self.is_flushed:
            self._reasoning_length = sum(map(len, map(_get_content, self._chunks))) - len(text)
            for buffered_chunk in self._chunks:
                self._forward_filtered(buffered_chunk)
            self._chunks.clear()

    def finish_stream(self, response: ModelResponse) -> ModelResponse:
        """Forward the remaining text, and return `response` with the content that was forwarded."""
        if text := self._comment_filter.filter_fragment("", is_final=True):
            self._forwarded_fragments.append(text)
            self._forward_chunk({"choices": [{"index": 0, "delta": {"content": text}}]})
        if not self._comment_filter.has_edits:
            return response
        content = "".join(self._forwarded_fragments)
        return response.with_message({**response.message, "content": content})

    def _forward_filtered(self, chunk: Json) -> None:
        fragment, length = _get_content(chunk), self._reasoning_length
        self._reasoning_length = max(0, length - len(fragment))
        text = fragment[:length] + self._comment_filter.filter_fragment(fragment[length:])
        self._forwarded_fragments.append(text)
        if text != fragment:
            choice = chunk["choices"][0]
            chunk = {
                **chunk,
                "choices": [{**choice, "delta": {**choice["delta"], "content": text}}],
            }
        self._forward_chunk(chunk)


def _get_content(chunk: Json) -> str:
    return str(chunk["choices"][0]["delta"].get("content") or "")


def _skip_reasoning(text: str) -> str:
    """Return the shortest text that still determines whether the response has started."""
    text = text.lstrip()
    while opening_tag := next(filter(text.startswith, THINKING_BLOCKS), None):
        closing_tag = THINKING_BLOCKS[opening_tag]
        reasoning, is_closed, remainder = text.removeprefix(opening_tag).partition(closing_tag)
        if not is_closed:
            # The closing tag may be split across chunks.
            return opening_tag + reasoning[-len(closing_tag) :]
        text = remainder.lstrip()
    return text
