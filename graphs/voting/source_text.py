"""Test whether a value in a response is quoted from the request."""

from collections.abc import Sequence

from graphs.core.models import Json
from graphs.core.reasoning import get_content_text

_MAX_SOURCE_CHARACTERS = 400_000
# The total for all searches of one instance, which bounds their time to tens of milliseconds.
_MAX_SEARCHED_CHARACTERS = 100_000_000


class SourceText:
    """The text of the app's messages and tool results, ignoring case and spacing."""

    def __init__(self, messages: Sequence[Json]) -> None:
        self._messages = messages
        self._text: str | None = None
        self._results: dict[str, bool] = {}

    def contains_value(self, value: object) -> bool:
        if not isinstance(value, str) or not value.strip():
            return False
        if self._text is None:
            text = "\n".join(
                get_content_text(message.get("content"))
                for message in self._messages
                if message.get("role") != "assistant"
            )
            self._text = _normalize_text(text[-_MAX_SOURCE_CHARACTERS:])
        is_within_limit = len(self._results) * len(self._text) < _MAX_SEARCHED_CHARACTERS
        if value not in self._results and is_within_limit:
            self._results[value] = _normalize_text(value) in self._text
        return self._results.get(value, False)


def _normalize_text(text: str) -> str:
    return " ".join(text.casefold().split())
