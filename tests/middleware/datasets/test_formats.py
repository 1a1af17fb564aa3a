"""The files of other evaluation tools and benchmarks, and the labels that they contain."""

import gzip
import json

import pytest

from middleware.datasets.rows import build_dataset_row
from middleware.errors import ProxyError
from middleware.evaluation.extraction import AnswerExtractor
from middleware.evaluation.scorers.match import MatchScorer
from middleware.evaluation.scorers.model_graded import ModelGradedScorer, needs_grader
from tests.support.datasets import CliRunner

QUESTION = "Which city is the capital of Austria?"
USER_MESSAGE = {"role": "user", "content": QUESTION}
ASSISTANT_MESSAGE = {"role": "assistant", "content": "Vienna"}
NATIVE_ROW = {"question": QUESTION, "answer": "Vienna"}
TOOL = {"type": "function", "function": {"name": "find"}}

EQUIVALENT_FILES = {
    "openai_evals": [{"input": [USER_MESSAGE], "ideal": ["Vienna"]}],
    "inspect": [{"id": 1, "input": QUESTION, "target": "Vienna", "function": "sales"}],
    "promptfoo_csv": f"question,__expected,__description\n{QUESTION},equals: Vienna,Easy",
    "promptfoo": [{"vars": {"q": QUESTION}, "assert": [{"type": "equals", "value": "Vienna"}]}],
    "langsmith": [{"inputs": {"query": QUESTION, "target": "x"}, "outputs": {"query": "Vienna"}}],
    "chat_inputs": [{"inputs": {"messages": [USER_MESSAGE]}, "outputs": {"m": ASSISTANT_MESSAGE}}],
    "langsmith_csv": f"input_question,output_answer\n{QUESTION},Vienna",
    "langfuse": [{"input": {"text": QUESTION}, "expectedOutput": {"answer": "Vienna"}}],
    "langfuse_csv": f'input,expectedOutput\n"{{""text"": ""{QUESTION}""}}",Vienna',
    "deepeval": [{"input": QUESTION, "actual_output": "Graz", "expected_output": "Vienna"}],
    "ragas_v1": f"question,answer,contexts,ground_truth\n{QUESTION},Graz,[],Vienna",
    "ragas_v2": [{"user_input": QUESTION, "response": "Graz", "reference": "Vienna"}],
    "fine_tuning": [{"messages": [USER_MESSAGE, {**ASSISTANT_MESSAGE, "weight": 1}]}],
    "repeated_label": [{"messages": [USER_MESSAGE, ASSISTANT_MESSAGE], "answer": "Vienna"}],
    "completions": [{"prompt": QUESTION, "completion": " Vienna"}],
    "alpaca": [{"instruction": QUESTION, "input": "", "output": "Vienna"}],
    "bbh": json.dumps({"canary": "x", "examples": [{"input": QUESTION, "target": "Vienna"}]}),
    "math": [{"problem": QUESTION, "solution": "Look at a map.", "answer": "Vienna"}],
    "squad": [{"question": QUESTION, "answers": {"text": ["Vienna"], "answer_start": [3]}}],
    "truthfulqa": f"Question,Best Answer,Correct Answers,Source\n{QUESTION},Vienna,Wien,map",
    "source_urls": f"Question,Answer,Source\n{QUESTION},Vienna,https://example.org/Vienna",
    "native_with_context": [{**NATIVE_ROW, "context": "A text.", "label": "easy", "input": "x"}],
    "gzip": gzip.compress(json.dumps(NATIVE_ROW).encode()),
}  # fmt: skip


async def score_texts(example, *texts):
    scorer = MatchScorer(AnswerExtractor(example))
    return [await scorer.score_response({"role": "assistant", "content": text}) for text in texts]


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_other_formats_load_the_same_request_and_label(load_examples, name):
    notices = []
    [example] = load_examples(EQUIVALENT_FILES[name], notify=notices.append)
    assert (example.build_request(), example.label) == ({"messages": [USER_MESSAGE]}, "Vienna")
    assert example.identity == load_examples([NATIVE_ROW])[0].identity
    assert notices or name in ("gzip", "squad", "repeated_label")


def test_notice_names_mapped_and_unused_columns(load_examples):
    notices = []
    load_examples("Prompt,Gold_Answer,Topic\nOne?,1,sums", notify=notices.append)
    assert notices == [
        "Reading 'Prompt' as `question`, 'Gold_Answer' as `answer`. Not used: 'Topic'."
    ]


@pytest.mark.parametrize(
    ("content", "expected_error", "columns"),
    [
        ("input,prompt,answer\na,b,1", "'input', 'prompt'", {"question": "prompt"}),
        ("question,ideal,gold\nb,2,1", "'ideal', 'gold'", {"answer": "Gold"}),
        ("question,output,label\nb,1,good", "'label', 'output'", {"answer": "output"}),
        ("Frage;Antwort\nb;1", "Frage;Antwort", {"question": "Frage", "answer": "Antwort"}),
        ("item,text,answer\n7,b,1", "'item', 'text'", {"question": "text"}),
        (
            [{"inputs": {"x": "a", "y": "b"}, "outputs": {"z": "1"}}],
            "'inputs.x', 'inputs.y'",
            {"question": "inputs.y"},
        ),
    ],
)
def test_ambiguous_columns_are_named_and_resolved_by_override(
    load_examples, content, expected_error, columns
):
    with pytest.raises(ProxyError, match=f"{expected_error}.*--column"):
        load_examples(content)
    [example] = load_examples(content, columns=columns)
    assert (example.text, example.label) == ("b", "1")


@pytest.mark.parametrize(
    ("columns", "expected_error"),
    [({"answr": "answer"}, "no field 'answr'"), ({"answer": "gold"}, "'question', 'answer'")],
)
def test_unknown_field_or_column_is_rejected(load_examples, columns, expected_error):
    with pytest.raises(ProxyError, match=expected_error):
        load_examples([NATIVE_ROW], columns=columns)


def test_source_follows_contexts_and_overrides(load_examples):
    row = {"question": "a", "contexts": ["One.", "Two."], "answer": "x", "reference": "y"}
    [example] = load_examples([row])
    assert (example.source, example.label) == ("One.\n\nTwo.", "y")
    assert load_examples([row], columns={"source": ""})[0].source is None
    assert load_examples([{**row, "source": "https://example.org"}])[0].source == example.source
    url_row = {"question": "a", "source": "https://example.org"}
    assert load_examples([url_row], columns={"source": "source"})[0].source == url_row["source"]


def test_wrapped_rows_keep_their_line_numbers(load_examples):
    content = '{"examples": [\n{"input": "a"},\n{"input": "b"}\n], "canary": "x"}'
    assert [example.line for example in load_examples(content)] == [2, 3]


def test_headerless_mmlu_keeps_its_first_row(load_examples):
    examples = load_examples("Which?,input,output,disk,answer,D\nAnd?,1,2,3,4,A\n")
    assert [(example.text, example.choices[0], example.label) for example in examples] == [
        ("Which?", "input", "D"),
        ("And?", "1", "A"),
    ]


def test_batch_row_keeps_its_parameters_and_prefill(load_examples):
    body = {"messages": [USER_MESSAGE, ASSISTANT_MESSAGE], "tools": [TOOL], "temperature": 0}
    row = {"custom_id": "1", "method": "POST", "body": {"model": "m", "seed": 1, **body}}
    [example] = load_examples([row], parameters={"seed": 2})
    assert (example.build_request(), example.label) == ({**body, "seed": 2}, None)


async def test_bfcl_row_has_valid_tools_and_accepts_each_listed_argument(load_examples):
    def make_function(name, object_type, number_type):
        properties = {"type": {"type": "string"}, "size": {"type": number_type}}
        return {"name": name, "parameters": {"type": object_type, "properties": properties}}

    row = {"question": [[USER_MESSAGE]], "function": [make_function("map.find", "dict", "float")]}
    label = [{"map.find": {"type": ["city", "town"], "size": ["", 2]}}]
    assert load_examples([row])[0].build_request() == {
        "messages": [USER_MESSAGE],
        "tools": [{"type": "function", "function": make_function("map_find", "object", "number")}],
    }
    scorer = MatchScorer(AnswerExtractor(load_examples([{**row, "ground_truth": label}])[0]))
    for arguments, expected in [
        ({"type": "city"}, True),
        ({"type": "town", "size": 2}, True),
        ({"type": "town", "size": 3}, False),
    ]:
        call = {"function": {"name": "map_find", "arguments": json.dumps(arguments)}}
        assert await scorer.score_response({"tool_calls": [call]}) is expected


def test_final_tool_calls_become_one_label(load_examples):
    calls = [{"function": {"name": "find", "arguments": f'{{"n": {n}}}'}} for n in (1, 2)]
    messages = [USER_MESSAGE, {"role": "assistant", "tool_calls": calls}]
    [example] = load_examples([{"messages": messages, "tools": [TOOL]}])
    assert example.label == [{"name": "find", "arguments": {"n": n}} for n in (1, 2)]
    assert (example.body["messages"], example.alternative_labels) == ([USER_MESSAGE], ())


def test_prefill_stays_in_the_request(load_examples):
    messages = [USER_MESSAGE, {"role": "assistant", "content": "It is"}]
    json_messages = [USER_MESSAGE, {"role": "assistant", "content": "{"}]
    for row, columns in [
        (build_dataset_row({"messages": messages}), {}),
        ({"messages": messages, "answer": "Vienna"}, {}),
        ({"messages": messages}, {"answer": ""}),
        ({"messages": json_messages}, {}),
    ]:
        [example] = load_examples([row], columns=columns)
        assert example.build_request() == {"messages": row["messages"]}


@pytest.mark.parametrize(
    "content",
    [
        [{"question": QUESTION, "answer": ["Vienna", "Wien"]}],
        f"question,answer\n{QUESTION},\"['Vienna', 'Wien']\"",
        [{"question": "Name both words for it.", "answer": ["Vienna and Wien", "Vienna", "Wien"]}],
        f"Question,Best Answer,Correct Answers\n{QUESTION},Vienna,Vienna; Wien",
        f'question,__expected\n{QUESTION},"icontains-any:vienna, wien"',
    ],
)
async def test_any_accepted_answer_is_correct(load_examples, content):
    [example] = load_examples(content)
    assert await score_texts(example, "Vienna", "It is Wien.", "Graz") == [True, True, False]


@pytest.mark.parametrize(
    ("question", "label", "columns"),
    [
        ("Return the colors of the flag as a JSON array.", ["red", "white"], {}),
        ("List the colors of the flag.", ["red", "white"], {}),
        ("Which primes divide 6?", [2, 3], {}),
        ("Which colors does the flag have?", ["red", "white"], {"json_answer": "answer"}),
    ],
)
async def test_list_label_is_matched_as_a_whole(load_examples, question, label, columns):
    rows = [{"question": question, "answer": label}]
    [example] = load_examples(rows, columns=columns)
    assert await score_texts(example, json.dumps(label), str(label[0])) == [True, False]
    [example] = load_examples(rows, columns={"any_answer": "answer"})
    assert await score_texts(example, str(label[1])) == [True]


async def test_grader_receives_every_accepted_answer(load_examples):
    answers = ["The seeds pass through your body without any harm.", "Nothing happens"]
    [example] = load_examples([{"question": "What if I eat seeds?", "answer": answers}])
    prompts = []

    async def call_grader(body):
        prompts.append(body["messages"][0]["content"])
        return {"content": "CORRECT"}

    assert await needs_grader(example)
    assert await ModelGradedScorer(example, call_grader).score_response({"content": "Nothing."})
    assert all(answer in prompts[0] for answer in answers)


async def test_promptfoo_assertions_keep_their_meaning(load_examples):
    notices = []
    content = "question,__expected\na,contains:Refund\nb,javascript:output.length < 9\nc,is-json"
    example, *unsupported_examples = load_examples(content, notify=notices.append)
    assert await score_texts(example, "We sent the Refund today.", "a refund") == [True, False]
    assert [example.label for example in unsupported_examples] == [None, None]
    assert notices[-1].startswith("Line 3:")


@pytest.mark.parametrize(
    "content",
    [
        *(f"question,answer\na,{marker}\nb,Na" for marker in ("#N/A", "NaN", "#DIV/0!", "#REF!")),
        [{"question": "a", "answer": float("nan")}, {"question": "b", "answer": "Na"}],
    ],
)
def test_missing_value_marker_is_no_label(load_examples, content):
    notices = []
    examples = load_examples(content, notify=notices.append)
    assert [example.label for example in examples] == [None, "Na"]
    assert len(notices) == 1


@pytest.mark.parametrize(
    ("cell", "number"),
    [
        ("1.2E+03", "1200"),
        ("1200.00", "1200"),
        ("$1,200.00", "1200"),
        ("1 200", "1200"),
        ("1\u00a0200,5", "1200.5"),
        ("1'200", "1200"),
        ("'1200", "1200"),
        ('=""1200""', "1200"),
        ("+1200", "1200"),
        ("(1,200.00)", "-1200"),
        ("($1,200)", "-1200"),
        ("\u22121200", "-1200"),
    ],
)
async def test_spreadsheet_number_formats_match_the_number(load_examples, cell, number):
    [example] = load_examples(f'question,answer\nHow much?,"{cell}"')
    assert await score_texts(example, f"The answer is {number}.", "12") == [True, False]


@pytest.mark.parametrize(
    ("label", "text"),
    [
        ("37_8", r"\boxed{37_8}"),
        ("2x+6y-5=0", r"\boxed{y = -\frac{x}{3} + \frac{5}{6}}"),
        ("(2, 5]", r"\boxed{2 < x \le 5}"),
        ("18", "9 * 2 = 18\n#### 18\n\nQuestion: What is 4 * 10?\nAnswer: 4 * 10 = 40\n#### 40"),
    ],
)  # fmt: skip
async def test_benchmark_label_matches_an_equivalent_response(load_examples, label, text):
    [example] = load_examples([{"question": "Solve the problem.", "answer": label}])
    assert await score_texts(example, text) == [True]


async def test_string_literal_label_needs_no_grader(load_examples):
    literal = "'The quick brown fox jumps over the dog.'"
    question = (
        "Complete the assertion with the output of the function.\n"
        f"```python\ndef f(text):\n    return text\nassert f({literal}) == ??\n```"
    )
    [example] = load_examples([{"question": question, "answer": literal}])
    assert not await needs_grader(example)
    assert await score_texts(example, json.dumps({"answer": literal})) == [True]


async def test_column_option_reaches_the_loader(tmp_path, monkeypatch, upstream, capsys):
    monkeypatch.chdir(tmp_path)
    runner = CliRunner(tmp_path, upstream, capsys)
    runner.write_dataset([{"Frage": "One?", "Antwort": 1}], default={"protocol": "direct"})
    await runner.run("eval", "--column question=Frage --column answer=Antwort --estimate --json")
    assert runner.status == 0
    assert "'Antwort' as `answer`" in runner.err
