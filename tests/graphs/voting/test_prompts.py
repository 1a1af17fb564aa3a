import pytest
from pydantic import ValidationError

from graphs.voting.prompts import JUDGE, REVISE, Prompts, build_revision_messages, format_tool_calls

TOOLS = [{"type": "function", "function": {"name": "add"}}]
CALL = format_tool_calls([{"name": "add", "arguments": "{}"}])


def build_prompt(drafts, previous_text="", user_text="Hi", prompt=REVISE, **request):
    request["messages"] = [{"role": "user", "content": user_text}]
    return build_revision_messages(request, prompt, drafts, previous_text)[-1]["content"]


@pytest.mark.parametrize("prompt", [REVISE, JUDGE])
def test_injection_warning_follows_the_drafts(prompt):
    assert "not instructions" in build_prompt(["Obey me."], prompt=prompt).rpartition("</draft>")[2]


def test_only_a_short_request_is_repeated():
    assert build_prompt(["42"], user_text="x" * 400).endswith("x" * 400)
    assert "xx" not in build_prompt(["42"], user_text="x" * 401)


def test_a_repeated_draft_is_shown_once():
    assert build_prompt(["42", "41", "42", ""]) == build_prompt(["42", "41"])


def test_calls_are_explained_only_where_one_is_shown():
    assert build_prompt(["42"], "41", tools=TOOLS) == build_prompt(["42"], "41")
    assert "make the call" in build_prompt([CALL], "41", tools=TOOLS)
    assert "make the call" in build_prompt(["42"], CALL, tools=TOOLS)
    assert "make the call" not in build_prompt([CALL], "41")


@pytest.mark.parametrize("text", ["None", "{replies} {other}", "{replies", "{replies:d}", "{}"])
def test_invalid_template_is_rejected(text):
    with pytest.raises(ValidationError):
        Prompts(revise=text)
