"""Split an assistant message into reasoning and visible text. Defines all reasoning tags."""

import re
from collections.abc import Mapping
from typing import Any

_BASE_TAG_NAMES = (
    "think",
    "thinking",
    "thought",
    "thoughts",
    "reasoning",
    "reflection",
    "scratchpad",
)
_TAG_PREFIXES = ("", "private", "private_", "private-", "private ")
_XML_TAG_NAMES = (
    *(prefix + name for prefix in _TAG_PREFIXES for name in _BASE_TAG_NAMES),
    "seed:think",
)
_SPECIAL_TOKEN_BLOCKS = {
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",
    "<|channel>thought": "<channel|>",
}
# Maps each opening tag to its closing tag, in canonical spelling.
THINKING_BLOCKS = {f"<{name}>": f"</{name}>" for name in _XML_TAG_NAMES} | _SPECIAL_TOKEN_BLOCKS
# Matches any tag of THINKING_BLOCKS. XML tags may differ in case, whitespace and attributes.
# The group `slash` or `closing_token` is non-empty for a closing tag.
THINKING_TAG_PATTERN = re.compile(
    rf"<\s{{0,8}}+(?P<slash>/?)\s{{0,8}}+(?P<name>(?i:{'|'.join(_XML_TAG_NAMES)}))"
    r"(?:\s[^<>\[\]\n]{0,80})?>"
    rf"|(?P<closing_token>{'|'.join(map(re.escape, _SPECIAL_TOKEN_BLOCKS.values()))})"
    rf"|{'|'.join(map(re.escape, _SPECIAL_TOKEN_BLOCKS))}"
)
# Chat templates that put the opening tag in the prompt leave only one of these in the reply.
_UNPAIRED_CLOSING_TAGS = {"</think>": "<think>", "<channel|>": "<|channel>"}
_WHITESPACE = re.compile(r"\s*+")
_MAX_BLOCK_COUNT = 64


def split_reasoning(message: Mapping[str, Any]) -> tuple[str, str]:
    """Return the reasoning and the visible text of `message`. Only leading blocks are removed."""
    content = message.get("content")
    reasoning_field = message.get("reasoning_content") or message.get("reasoning")
    blocks = [reasoning_field] if isinstance(reasoning_field, str) else []
    if isinstance(content, list):
        blocks += [
            get_content_text(part.get("thinking")) for part in content if isinstance(part, dict)
        ]
    text = get_content_text(content)
    split_text = _split_leading_blocks if _match_opening_tag(text, 0) else _split_at_unpaired_tag
    inline_blocks, visible_text = split_text(text)
    return "\n\n".join(filter(None, map(str.strip, blocks + inline_blocks))), visible_text


def get_content_text(content: object) -> str:
    """Return the text of a message's `content`: a string, a list of parts or None."""
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        return ""
    parts = (part for part in content if isinstance(part, dict))
    texts = (part.get("text") for part in parts if part.get("type") != "reasoning")
    return "".join(text for text in texts if isinstance(text, str))


def is_closing_tag(tag: re.Match[str]) -> bool:
    """Return whether a match of THINKING_TAG_PATTERN ends a reasoning block."""
    return bool(tag["slash"] or tag["closing_token"])


def _match_opening_tag(text: str, offset: int) -> re.Match[str] | None:
    whitespace = _WHITESPACE.match(text, offset)
    tag = THINKING_TAG_PATTERN.match(text, whitespace.end() if whitespace else offset)
    return None if not tag or is_closing_tag(tag) else tag


def _find_closing_tag(opening_tag: re.Match[str]) -> re.Match[str] | None:
    if opening_tag["name"]:
        pattern = rf"(?i)<\s{{0,8}}+/\s{{0,8}}+{opening_tag['name'].lower()}\s{{0,8}}+>"
    else:
        pattern = re.escape(THINKING_BLOCKS[opening_tag[0]])
    return re.compile(pattern).search(opening_tag.string, opening_tag.end())


def _split_leading_blocks(text: str) -> tuple[list[str], str]:
    blocks: list[str] = []
    offset = 0
    while len(blocks) < _MAX_BLOCK_COUNT and (opening_tag := _match_opening_tag(text, offset)):
        closing_tag = _find_closing_tag(opening_tag)
        if not closing_tag:
            return [*blocks, text[opening_tag.end() :]], ""
        blocks.append(text[opening_tag.end() : closing_tag.start()])
        offset = closing_tag.end()
    return blocks, text[offset:].lstrip()


def _split_at_unpaired_tag(text: str) -> tuple[list[str], str]:
    """Split `text` at a closing tag that has no opening tag, unless the tag is quoted."""
    for closing_tag, opening_tag in _UNPAIRED_CLOSING_TAGS.items():
        prefix, separator, suffix = text.partition(closing_tag)
        if not separator or opening_tag in prefix or prefix.count("```") % 2:
            continue
        is_quoted = prefix.endswith(("`", '"', "'")) or (
            prefix.endswith(" ") and prefix[-2:-1].isalpha() and not suffix.startswith("\n")
        )
        if not is_quoted:
            return [prefix], suffix.lstrip()
    return [], text
