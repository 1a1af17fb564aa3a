"""One example of a dataset, and the request built from it."""

import base64
import mimetypes
from dataclasses import dataclass
from pathlib import Path
from string import ascii_uppercase
from typing import Any, Literal

from graphs.core.models import Json
from graphs.core.reasoning import get_content_text
from graphs.core.text import wrap_in_tag
from middleware.errors import ProxyError

LETTERS = ascii_uppercase


@dataclass(frozen=True, slots=True)
class Example:
    # 1-based line number in the dataset file.
    line: int
    # Request fields: `messages`, and any others such as `tools`.
    body: Json
    # None if unlabeled. With `choices`, the letter of the correct choice.
    label: Any = None
    choices: tuple[str, ...] = ()
    source: str | None = None
    # URLs, or paths that `build_request` reads.
    images: tuple[str | Path, ...] = ()
    # A digest of the request. Editing `label` or `line` changes neither it nor the call keys.
    identity: str = ""
    # The ISO form of an ambiguous date label, such as 1989-11-09. Either form is correct.
    label_as_date: str | None = None
    # Further accepted answers: a response that matches `label` or any of these is correct.
    alternative_labels: tuple[Any, ...] = ()
    # If set, a label is a substring of a correct response. `icontains` ignores case.
    substring_match: Literal["contains", "icontains"] | None = None

    @property
    def text(self) -> str:
        message = self.body["messages"][_find_last_user_index(self.body["messages"])]
        return get_content_text(message.get("content"))

    def build_request(self, overridable: frozenset[str] = frozenset()) -> Json:
        """Put `source` and a pair of `choices` in `debate` if `overridable`, else in the prompt."""
        debate: Json = {}
        prefix = suffix = ""
        if self.source and "source" in overridable:
            debate["source"] = self.source
        elif self.source:
            prefix = wrap_in_tag("source", self.source) + "\n\n"
        if len(self.choices) == 2 and "positions" in overridable:
            debate["positions"] = list(self.choices)
        elif self.choices:
            options = zip(LETTERS, self.choices, strict=False)
            suffix = "\n" + "".join(f"\n{letter}) {text}" for letter, text in options)
        messages = list(self.body["messages"])
        if prefix or suffix or self.images:
            last_index = _find_last_user_index(messages)
            content = self._build_content(messages[last_index].get("content") or "", prefix, suffix)
            messages[last_index] = {**messages[last_index], "content": content}
        return {**self.body, "messages": messages, **({"debate": debate} if debate else {})}

    def _build_content(
        self, content: str | list[Json], prefix: str, suffix: str
    ) -> str | list[Json]:
        images = [
            {"type": "image_url", "image_url": {"url": _build_image_url(image)}}
            for image in self.images
        ]
        if isinstance(content, str):
            text = prefix + content + suffix
            return [*images, *_build_text_parts(text)] if images else text
        return [*images, *_build_text_parts(prefix), *content, *_build_text_parts(suffix)]


def _find_last_user_index(messages: list[Json]) -> int:
    return max(
        (index for index, message in enumerate(messages) if message["role"] == "user"), default=-1
    )


def _build_text_parts(text: str) -> list[Json]:
    return [{"type": "text", "text": text}] if text else []


def get_image_mime_type(path: Path) -> str | None:
    mime_type = "image/webp" if path.suffix.lower() == ".webp" else mimetypes.guess_type(path)[0]
    return mime_type if mime_type and mime_type.startswith("image/") else None


def _build_image_url(image: str | Path) -> str:
    if isinstance(image, str):
        return image
    try:
        data = base64.b64encode(image.read_bytes()).decode()
    except OSError as error:
        raise ProxyError(f"{image}: {error.strerror}") from None
    return f"data:{get_image_mime_type(image)};base64,{data}"
