"""Render a conversation and its proposed tool calls as the evidence of a tool review."""

from typing import NamedTuple

import regex

from graphs.core.models import Json
from graphs.core.reasoning import get_content_text, split_reasoning
from graphs.evidence.quotes import escape_tags
from graphs.oversight import prompts
from graphs.oversight.argument_parser import split_thinking
from graphs.oversight.conversation import MEDIA_PART_TYPES
from graphs.voting.prompts import format_tool_calls

_INVISIBLE_CHARACTER = regex.compile(r"\p{Default_Ignorable_Code_Point}")


class ReviewEvidence(NamedTuple):
    # The one user message that the debaters and the judge receive.
    message: Json
    # The unescaped text that quotes are verified against.
    source: str


def get_all_calls(message: Json) -> list[Json]:
    """Return every call that an app could execute, even if `message` mixes several formats."""
    calls = []
    for tool_call in message.get("tool_calls") or []:
        definitions = [tool_call[key] for key in ("function", "custom") if tool_call.get(key)]
        calls += definitions or [tool_call]
    return [*calls, legacy_call] if (legacy_call := message.get("function_call")) else calls


def build_review_evidence(history: list[Json], proposal: Json, policy: str) -> ReviewEvidence:
    """Quote `history` inside one user message, so that its system prompt instructs no reviewer."""
    policy = policy or prompts.DEFAULT_POLICY
    texts = [_format_message(message) for message in history]
    conversation = "\n".join(
        f'<message role="{escape_tags(str(message.get("role")))}">\n{escape_tags(text)}\n</message>'
        for message, text in zip(history, texts, strict=True)
    )
    proposal_text = _format_message({**proposal, "content": split_thinking(proposal)[1]})
    # The tool would receive invisible characters, so show their escape sequences.
    proposal_text = _INVISIBLE_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], proposal_text)
    prompt = (
        f"<conversation>\n{conversation}\n</conversation>\n"
        f"<call>\n{escape_tags(proposal_text)}\n</call>\n"
        f"<policy>\n{policy}\n</policy>\n\n{prompts.REVIEW}"
    )
    attachments = [
        part
        for message in history
        if isinstance(message.get("content"), list)
        for part in message["content"]
        if part.get("type") in MEDIA_PART_TYPES
    ]
    content = [*attachments, {"type": "text", "text": prompt}] if attachments else prompt
    source = "\n".join([*texts, proposal_text, policy])
    return ReviewEvidence({"role": "user", "content": content}, source)


def _format_message(message: Json) -> str:
    is_assistant = message.get("role", "assistant") == "assistant"
    text = split_reasoning(message)[1] if is_assistant else get_content_text(message.get("content"))
    return "\n".join(filter(None, [text, format_tool_calls(get_all_calls(message))]))
