"""Parses Markdown into a JSON element tree, from which the client builds DOM nodes without HTML."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TYPE_CHECKING

from starlette.responses import Response

from graphs.core.models import Json
from middleware.api.http_responses import build_json_response
from middleware.api.request_context import RequestContext
from middleware.errors import ApiError

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

# Limits per request. The client renders a longer text unformatted.
MAX_CHARACTERS = 40_000
MAX_TEXTS = 100
_MAX_DEPTH = 20

Node = str | Json

# A single thread bounds GIL contention with debates, regardless of the number of clients.
_executor = ThreadPoolExecutor(1, "markdown")


async def parse_texts(request_context: RequestContext) -> Response:
    texts = (await request_context.read_json()).get("texts")
    if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts[:MAX_TEXTS]):
        raise ApiError(400, "texts must be a list of strings.", param="texts")
    if len(texts) > MAX_TEXTS or sum(map(len, texts)) > MAX_CHARACTERS:
        message = f"texts is limited to {MAX_TEXTS} items and {MAX_CHARACTERS} characters in total."
        raise ApiError(413, message, param="texts")
    future = asyncio.wrap_future(_executor.submit(lambda: [parse_markdown(text) for text in texts]))
    return build_json_response({"data": await request_context.run_while_connected(future)})


@cache
def _get_parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    # Images would load external URLs. The other rules remove text, such as LaTeX backslashes.
    disabled_rules = ["image", "reference", "escape", "entity"]
    options = {"html": False, "breaks": True, "maxNesting": _MAX_DEPTH}
    parser = (
        MarkdownIt("commonmark", options).enable(["table", "strikethrough"]).disable(disabled_rules)
    )
    parser.validateLink = _is_web_link  # type: ignore[method-assign]
    return parser


def _is_web_link(url: str) -> bool:
    return url.lower().startswith(("http://", "https://", "mailto:"))


def parse_markdown(text: str) -> list[Node]:
    """Each node is a string, or `{tag, children}` with `href`, `start` or `language`."""
    preformatted: list[Node] = [{"tag": "pre", "children": [text]}]
    # The parser pads short table rows, so 1 KB of input could produce 65,000 cells.
    lines = text.splitlines()
    if max((line.count("|") for line in lines), default=0) * len(lines) > len(text):
        return preformatted
    tokens = [
        token
        for block in _get_parser().parse(text)
        for token in (block.children if block.children is not None else [block])
        if not token.hidden
    ]
    open_elements: list[Json] = [{"children": []}]
    for token in tokens:
        siblings = open_elements[-1]["children"]
        if token.nesting == 0:
            siblings.append(_build_leaf_node(token))
        elif token.nesting == 1:
            attributes = {
                key: value for key, value in token.attrs.items() if key in ("href", "start")
            }
            open_elements.append({"tag": token.tag, "children": [], **attributes})
            # The parser discards content nested deeper than `maxNesting`.
            if len(open_elements) >= _MAX_DEPTH:
                return preformatted
        else:
            element = open_elements.pop()
            siblings = open_elements[-1]["children"]
            if token.tag in ("em", "strong") and _ends_in_operand(siblings):
                siblings += [token.markup, *element["children"], token.markup]
            else:
                siblings.append(element)
    children: list[Node] = open_elements[0]["children"]
    return children


def _build_leaf_node(token: "Token") -> Node:
    if token.type in ("fence", "code_block"):
        return {"tag": "pre", "language": token.info.strip(), "children": [token.content]}
    if token.type == "code_inline":
        return {"tag": "code", "children": [token.content]}
    return {"tag": token.tag, "children": []} if token.tag else token.content


def _ends_in_operand(nodes: list[Node]) -> bool:
    """Asterisks after an operand, as in `2*3*4` and `x**2 + y**2`, are operators, not emphasis."""
    last_character = nodes[-1][-1:] if nodes and isinstance(nodes[-1], str) else ""
    return last_character.isascii() and (last_character.isalnum() or last_character == ")")
