"""Single-line previews of questions and answers, for list views."""

from graphs.core.models import Json

_MAX_CHARACTERS = 240


def build_preview(text: str) -> str:
    line = " ".join(text[: 4 * _MAX_CHARACTERS].split())
    return line if len(line) <= _MAX_CHARACTERS else f"{line[:_MAX_CHARACTERS]}…"


def build_question_preview(request: Json | None) -> str:
    """Preview the last user message. `request` is None if it was too large to store."""
    messages = request["messages"] if request else []
    user_messages = (message for message in reversed(messages) if message["role"] == "user")
    content = next((message.get("content") for message in user_messages), "")
    if isinstance(content, list):
        content = " ".join(part.get("text") or "" for part in content)
    return build_preview(content or "")
