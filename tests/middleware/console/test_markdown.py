import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from middleware.console.markdown import MAX_CHARACTERS, parse_markdown

MARKDOWN_FRAGMENTS = [
    *"*_`[]()<>!#|-\\& \n",
    "\n\n",
    "```",
    "1. ",
    "javascript:",
    "http://a.test",
    "word",
]


def iter_elements(nodes):
    for node in nodes:
        if isinstance(node, dict):
            yield node
            yield from iter_elements(node["children"])


def extract_text(nodes):
    return "".join(
        node if isinstance(node, str) else extract_text(node["children"]) for node in nodes
    )


@pytest.mark.parametrize(
    "text",
    [
        "2*3*4 and x**2 + y**2",
        r"\(a\) &lt; <b>b</b>",
        "[a]: http://a.test/hidden",
        "[a](javascript:alert(1)) [b](data:image/png;base64,AA) [c](//a.test)",
        "> " * 500 + "deep",
        "- " * 500 + "deep",
        "|a" * 200 + "|\n" + "|-" * 200 + "|\n" + "x\n" * 200,
    ],
    ids=range(7),
)
def test_unsafe_or_ambiguous_markdown_is_preserved_verbatim(text):
    assert extract_text(parse_markdown(text)) == text


def test_markdown_structure_is_parsed():
    nodes = parse_markdown("# Title\n\n3. *one*\n\n```py\nx = 1\n```\n\n[link](https://a.test)")
    elements_by_tag = {element["tag"]: element for element in iter_elements(nodes)}
    assert list(elements_by_tag) == ["h1", "ol", "li", "em", "pre", "p", "a"]
    assert (elements_by_tag["ol"]["start"], elements_by_tag["pre"]["language"]) == (3, "py")
    assert elements_by_tag["a"]["href"] == "https://a.test"


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(MARKDOWN_FRAGMENTS), max_size=40).map("".join))
def test_arbitrary_text_yields_no_images_and_only_web_links(text):
    for element in iter_elements(orjson.loads(orjson.dumps(parse_markdown(text)))):
        assert element["tag"] != "img"
        assert element.get("href", "http://").startswith("http://")


async def test_invalid_or_oversized_request_is_rejected(start_proxy):
    proxy = await start_proxy()
    cases = [(["a"], 200), ("a", 400), ([1], 400), ([""] * 101, 413)]
    for texts, expected_status in [*cases, (["a" * MAX_CHARACTERS, "b"], 413)]:
        response = await proxy.http.post("/console/api/markdown", json={"texts": texts})
        assert response.status_code == expected_status
