import pytest

from graphs.core.models import ModelResponse
from graphs.core.reasoning import THINKING_BLOCKS
from graphs.voting.chunk_buffer import ChunkBuffer


def get_forwarded_text(text, size):
    fragments = []
    buffer = ChunkBuffer(lambda chunk: fragments.append(chunk["choices"][0]["delta"]["content"]))
    for start in range(0, len(text), size):
        buffer.add_chunk({"choices": [{"delta": {"content": text[start : start + size]}}]})
    response = buffer.finish_stream(ModelResponse.from_text(text))
    assert not buffer.is_flushed or response.message["content"] == "".join(fragments)
    return "".join(fragments)


@pytest.mark.parametrize("size", [1, 5, 1000])
@pytest.mark.parametrize(("opening", "closing"), THINKING_BLOCKS.items())
def test_reasoning_is_buffered_until_the_response_starts(opening, closing, size):
    thought = f"\n{opening}Six sevens, so 42 or so, I would say on the whole.{closing}\n"
    assert get_forwarded_text(thought * 2, size) == ""
    assert get_forwarded_text(f"{thought}<draft>42</draft> Yes.", size) == ""
    assert get_forwarded_text(f"{thought}It is 42.", size) == f"{thought}It is 42."


@pytest.mark.parametrize("text", ["<b>42</b>", "[1, 2]", "<thin>", "Write <think> or <draft>."])
def test_text_that_only_resembles_a_tag_is_forwarded(text):
    assert get_forwarded_text(text, 1) == text


@pytest.mark.parametrize("size", [1, 5, 1000])
@pytest.mark.parametrize(
    ("text", "is_forwarded"),
    [
        ("One of the drafts caught a bug. Here is the fix.", False),
        ("You're right. The other drafts use a set. Here is the fix.", False),
        ("Apologies for the oversight. Here is the fix.", False),
        ("One of the largest cities is Lima. It is on the coast.", True),
        ("The other planets are colder. Venus is the hottest.", True),
    ],
)
def test_first_sentence_decides_whether_the_response_is_forwarded(text, is_forwarded, size):
    assert get_forwarded_text(text, size) == (text if is_forwarded else "")


@pytest.mark.parametrize("size", [1, 2, 5, 1000])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Here it is. The drafts all have a bug. Enjoy.", "Here it is. Enjoy."),
        ("Use a set.\n\nUnlike the other drafts, it is fast.", "Use a set.\n\nIt is fast."),
        ("Use a set. Both drafts are wrong.\nDone. Th", "Use a set. \nDone. Th"),
        ("Code:\n```\nThe drafts are wrong.\n```\nAfter that, stop.", None),
        ("Dear Ann,\nI apologize for the error. The draft was cold.", None),
        ("<think>Hm. The drafts are wrong.</think>Use a set.", None),
    ],
)
def test_comment_in_a_forwarded_response_is_removed(text, expected, size):
    assert get_forwarded_text(text, size) == (expected or text)
