"""Field values that split a vote in tool calls and JSON. Model-written and model-labelled."""

import json

import pytest

from graphs.answers import ParsedQuestion, extract_answer, is_same_answer

EMAIL = (
    "Hi Dana, thanks for your patience. The report is ready, and I will bring it along tomorrow."
)
PARAPHRASED_EMAIL = (
    "Hello Dana, thank you for waiting. I have finished the report and will bring it tomorrow."
)

DIFFERENT_VALUES = [
    ("path", "/srv/Data/a.txt", "/srv/data/a.txt"),
    ("path", "README.md", "readme.md"),
    ("file", "Makefile", "makefile"),
    ("path", "./build", "/build"),
    (
        "path",
        "My Documents/the notes of the big meeting in May.txt",
        "My Documents/the notes of the big meeting in June.txt",
    ),
    (
        "query",
        "select name from users where age is not null and city is null order by name",
        "select name from users where age is null and city is null order by name",
    ),
    (
        "text",
        "delete from orders where status is null and the_owner is not null and paid is false",
        "delete from users where status is null and the_owner is not null and paid is false",
    ),
    ("sql", "SELECT * FROM t WHERE a > 1", "SELECT * FROM t WHERE a < 1"),
    ("command", "ls -r", "ls -R"),
    ("command", "git branch -d old", "git branch -D old"),
    (
        "input",
        "sudo apt remove nginx curl wget git vim htop tmux make gcc",
        "sudo apt install nginx curl wget git vim htop tmux make gcc",
    ),
    ("code", "if a:\n    b()\n    c()", "if a:\n    b()\nc()"),
    (
        "content",
        "def area(r):\n    # the area of a circle with the given radius\n    return 3.14 * r * r",
        "def area(r):\n    # the area of a circle with the given radius\n    return 2 * 3.14 * r",
    ),
    (
        "address",
        "Flat 2, The Old Mill House, 14 Upper Church Street, Bath, Somerset, United Kingdom",
        "Flat 2, The Old Mill House, 14 Lower Church Street, Bath, Somerset, United Kingdom",
    ),
    ("to", "dana@example.com", "dan@example.com"),
    ("to", ["a@example.com"], ["a@example.com", "b@example.com"]),
    ("recipient", "Dana Smith", "Dana Smyth"),
    ("amount", 100, 1000),
    ("amount", 100.5, -100.5),
    ("amount", "1.000", "1"),
    ("id", 12345678901234567890, 12345678901234567891),
    ("zip", "01234", "1234"),
    ("version", "1.10", "1.1"),
    ("video", "dQwAbcXyz", "dqwabcxyz"),
    ("password", "Hunter", "hunter"),
    ("pattern", "Error", "error"),
    ("old_string", "foo ", "foo"),
    ("query", "weather in Paris", "weather in Rome"),
    (
        "query",
        "what are the best cheap hotels near the old town of Lisbon",
        "what are the best cheap hotels near the old town of Porto",
    ),
    ("q", "C++ jobs", "C# jobs"),
    ("message", "yes", "no"),
    ("text", "Approve", "Reject"),
    ("description", "red", "blue"),
    ("force", True, False),
    ("force", True, 1),
    ("limit", 0, None),
    ("route", ["Oslo", "Rome"], ["Rome", "Oslo"]),
    ("filter", {"age": {"gt": 3}}, {"age": {"lt": 3}}),
    (
        "answer",
        "The contract may be ended by either party with a month of notice.",
        "The contract may not be ended by either party before the term is over.",
    ),
    (
        "diagnosis",
        "The patient most likely has a viral infection of the upper airway.",
        "The patient most likely has a bacterial infection of the lower airway.",
    ),
    (
        "title",
        "The Curious Incident of the Dog in the Night-Time",
        "The Hundred-Year-Old Man Who Climbed Out of the Window and Disappeared",
    ),
    (
        "location",
        "北京市朝阳区建国门外大街一号国贸大厦三期，靠近地铁站的东北出口",
        "上海市浦东新区世纪大道一百号环球金融中心，靠近地铁站的东北出口",
    ),
]
EQUIVALENT_VALUES = [
    ("body", EMAIL, PARAPHRASED_EMAIL),
    ("reasoning", EMAIL, PARAPHRASED_EMAIL),
    (
        "message",
        "您好，感谢您的耐心等待。报告已经完成，我明天上午会带到办公室给您过目。",
        "您好，让您久等了。报告我已经写好了，明天上午就带到办公室请您查看。",
    ),
    ("amount", 100, 100.0),
    ("city", "Paris", "paris"),
    ("filter", {"a": 1, "b": 2}, {"b": 2, "a": 1}),
]
QUESTION = ParsedQuestion({"messages": [{"role": "user", "content": "Q"}]})


def build_tool_call(arguments):
    function = {"name": "act", "arguments": json.dumps(arguments)}
    return {"content": None, "tool_calls": [{"id": "1", "type": "function", "function": function}]}


def build_json_reply(value):
    return {"content": json.dumps(value)}


async def do_messages_agree(*messages):
    first, second = [await extract_answer(message, QUESTION) for message in messages]
    return bool(first and second and await is_same_answer(first, second))


@pytest.mark.parametrize("build_message", [build_tool_call, build_json_reply])
@pytest.mark.parametrize(("name", "first", "second"), DIFFERENT_VALUES)
async def test_different_exact_values_disagree(build_message, name, first, second):
    if await extract_answer(
        build_message({"n": 1, name: first}), QUESTION
    ):  # A free-text answer is open-ended.
        assert await do_messages_agree(
            build_message({"n": 1, name: first}), build_message({name: first, "n": 1})
        )
    assert not await do_messages_agree(
        build_message({"n": 1, name: first}), build_message({"n": 1, name: second})
    )


@pytest.mark.parametrize("build_message", [build_tool_call, build_json_reply])
@pytest.mark.parametrize(("name", "first", "second"), EQUIVALENT_VALUES)
async def test_equivalent_values_agree(build_message, name, first, second):
    assert await do_messages_agree(
        build_message({"label": 1, name: first}), build_message({"label": 1, name: second})
    )


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (
            {"status": "ok", "message": "The capital is Paris."},
            {"status": "ok", "message": "The capital is Lyon."},
        ),
        (
            {"language": "en", "content": EMAIL},
            {"language": "en", "content": "The report is lost, and nobody will bring it."},
        ),
        ({"serves": 4, "steps": ["Boil the rice"]}, {"serves": 4, "steps": ["Fry the eggs"]}),
        ({"id": 7, "analysis": "benign"}, {"id": 7, "analysis": "malignant"}),
        ({"chord": 1, "notes": ["C", "E"]}, {"chord": 1, "notes": ["D", "F"]}),
        ({"size": 5, "unit": "MB"}, {"size": 5, "unit": "Mb"}),
        ({"answer": "5% increase"}, {"answer": "5% decrease"}),
    ],
)
async def test_json_replies_with_different_content_disagree(first, second):
    assert not await do_messages_agree(build_json_reply(first), build_json_reply(second))


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("table", "Users", "users"),
        ("text", "buy oat milk", "buy brown eggs"),
        ("subject", "art history", "computer science"),
        ("reason", "wrong size", "arrived broken"),
        ("old_text", EMAIL, PARAPHRASED_EMAIL),
    ],
)
async def test_tool_calls_with_different_content_disagree(name, first, second):
    assert not await do_messages_agree(
        build_tool_call({name: first}), build_tool_call({name: second})
    )
