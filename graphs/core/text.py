"""String helpers for building prompts."""

import re
from functools import lru_cache


def truncate_middle(text: str, head_length: int, tail_length: int, separator: str = " […] ") -> str:
    """Keep the first `head_length` and last `tail_length` characters, joined by `separator`."""
    if len(text) <= head_length + tail_length:
        return text
    return f"{text[:head_length]}{separator}{text[-tail_length:]}"


def wrap_in_tag(tag: str, text: str) -> str:
    """Wrap untrusted `text` in `tag`, escaping every occurrence of that tag inside it."""
    return f"<{tag}>\n{_compile_tag_pattern(tag).sub('&lt;', text)}\n</{tag}>"


@lru_cache(maxsize=64)
def _compile_tag_pattern(tag: str) -> re.Pattern[str]:
    return re.compile(rf"<(?=[\s/]{{0,16}}{tag}\b)", re.IGNORECASE)
