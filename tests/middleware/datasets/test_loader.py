import csv
import datetime
import io
import json

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from middleware.datasets.loader import read_examples
from middleware.errors import ProxyError
from middleware.evaluation.extraction import AnswerExtractor
from middleware.evaluation.scorers.match import MatchScorer

VALID_CSV = 'question,answer\n"At the café, 3 and 4?",7\nHalf of 7?,3.5\n'
EXPECTED_ROWS = [("At the café, 3 and 4?", "7"), ("Half of 7?", "3.5")]
JSON_ROWS = [{"question": question, "answer": answer} for question, answer in EXPECTED_ROWS]
WEATHER_TOOL = {"type": "function", "function": {"name": "weather"}}


def get_questions_and_labels(examples):
    return [(example.text, str(example.label)) for example in examples]


def make_workbook(**sheets):
    workbook, buffer = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(buffer)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        VALID_CSV,
        VALID_CSV.encode("utf-8-sig"),
        VALID_CSV.encode("utf-16"),
        VALID_CSV.encode("cp1252"),
        VALID_CSV.replace("\n", "\r\n"),
        VALID_CSV.replace("\n", "\r"),
        f"Questions\nExported on Monday, by Ann\n\n{VALID_CSV},\n  \n",
        f"```csv\n{VALID_CSV}```\n",
        "sep=;\n Answer ;QUESTION;\n7;At the café, 3 and 4?;\n;;\n3.5;Half of 7?;\n",
        "id\tquestion\tanswer\n1\tAt the café, 3 and 4?\t7\n2\tHalf of 7?\t3.5",
        'question, answer\n"At the café, 3 and 4?", 7\nquestion, answer\nHalf of 7?, 3.5',
        json.dumps(JSON_ROWS, indent=2),
        "\ufeff" + "\r\n\r\n".join(map(json.dumps, JSON_ROWS)).replace("question", "Question"),
        make_workbook(Notes=[["Read me"], ["Prompt"]],
                 Data=[["Quiz"], [], [None, "Question", "Answer"],
                 [None, "At the café, 3 and 4?", 7], [], [None, "Half of 7?", 3.5]]),
    ],
    ids=range(14),
)  # fmt: skip
def test_equivalent_file_formats_load_the_same_examples(load_examples, content):
    assert get_questions_and_labels(load_examples(content)) == EXPECTED_ROWS


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        ("", "contains no questions"),
        ("question,answer\n", "contains no questions"),
        ("Frage,answer\nWhy?,7", "no header row .*Frage,answer.*--column"),
        ("question,answer\nIs it 3, or 4?,4", "line 2: has 3 cells under a header of 2"),
        ('question,answer\nOne?,1\n"Two?,2\nThree?,3', "line 3: a quoted cell is not closed"),
        ("question,answer,Answer\nOne?,1,2", "line 2: two columns are named 'answer'"),
        ("question,answer\n,1", "line 2: has no `question`"),
        ("question;answer\nHow far?;1,234", "line 2: the answer 1,234 could be a decimal"),
        ("messages,answer\nHello,1", "line 2: `messages` must be a JSON list"),
        ("question,choices,answer\nWhich?,red or blue,A", "line 2: `choices` must list 2"),
        ("question,choices,answer\nWhich?,red|blue,C", "line 2: the answer 'C' matches none of"),
        ("question,choices,answer\nWhich?,red|blue,1", "from 0 or from 1"),
        ("question,a,b,d,answer\nWhich?,x,y,z,D", "without a gap"),
        ("question,image,answer\nWhat?,lost.png,cat", "line 2: 'lost.png' is not an image file"),
        ("question,image,answer\nWhat?,data.csv,cat", "is not an image file"),
        ('{"question": "One?"}\n\n{"question": "Two?",\n', "line 3: not valid JSON"),
        ('{"question": "One?"}\n"Two?"', "line 2: must be an object"),
        ('{"question": "\\ud800"}', "line 1"),
        ('{"question": ' + "[" * 100_000, "nested too deeply"),
        ([{"messages": [{"role": "boss", "content": "Hi"}]}], r"line 1: .*messages\[0\].role"),
        (b"PK\x03\x04 and no more", "is not a readable workbook"),
        (b"\x89PNG\r\n\x1a\n\0\0\0", "bytes that are not text"),
        (
            make_workbook(Old=[["question"], ["a"]], New=[["question"], ["b"]]),
            "Old, New .* --sheet",
        ),
        ("question,answer,\nWhat is 1, 2 and 3?,6", "line 2: has 3 cells under a header of 2"),
        ("question,answer,notes\nOne?,1,\nIs it 3, or 4?,4,", "line 3: has 4 cells under a"),
        (b"\x1f\x8b\x08 truncated", "is not a readable gzip file"),
        ("question,answer,Expected_Answer\nOne?,1,2", "'answer', 'Expected_Answer' .*--column"),
        ([{"question": "Which?", "choices": ["1", "2"], "answer": 1}], "text or its number"),
    ],
    ids=range(28),
)
def test_ambiguous_or_malformed_file_is_rejected_with_cause(load_examples, content, expected_error):
    with pytest.raises(ProxyError, match=rf"data\.\w+: .*{expected_error}"):
        load_examples(content)


@pytest.mark.parametrize(
    ("rows", "expected_lines"),
    [
        ("Is it 3, or 4?,4", ["Line 2"]),
        ("Is it 3, or 4?,4,", ["Line 2"]),
        ("One?,1\nWhat is 1,000 + 1?,1001", ["Line 3"]),
        ('One?,1,easy\n"Is it 3, or 4?",4,', []),
        ('One?, 1, easy\n"Is it 3, or 4?", 4, "a, b"', []),
        ("One?,1,,\nTwo?,2,easy,", []),
        ("One?,1\nTwo?,2", []),
    ],
)
def test_delimiter_that_may_shift_cells_into_empty_column_is_reported(
    load_examples, rows, expected_lines
):
    notices = []
    load_examples(f"question,answer,notes\n{rows}", notify=notices.append)
    assert [notice.split(":")[0] for notice in notices] == expected_lines


def test_sheet_and_encoding_options_resolve_ambiguity(load_examples):
    workbook = make_workbook(Old=[["question"], ["a"]], New=[["question"], ["b"]])
    assert load_examples(workbook, sheet="New")[0].text == "b"
    notices, cp1251_content = [], "question\nПочему?".encode("cp1251")
    assert (
        load_examples(cp1251_content, encoding="cp1251", notify=notices.append)[0].text == "Почему?"
    )
    assert not notices
    load_examples(cp1251_content, notify=notices.append)
    assert "--encoding" in notices[0]


def test_decimal_separator_is_inferred_from_other_answers(load_examples):
    labels = [
        example.label for example in load_examples("question;answer\na?;0,5\nb?;1,234\nc?;1.234")
    ]
    assert labels == ["0,5", "1.234", "1234"]


def test_typed_workbook_cells_become_displayed_values(load_examples):
    rows = [["question", "answer"], ["a", 0.1 + 0.2], ["b", datetime.date(1969, 7, 20)], ["c", 0]]
    assert [example.label for example in load_examples(make_workbook(Data=rows))] == [
        0.3,
        "1969-07-20",
        0,
    ]


@pytest.mark.parametrize(
    "content",
    [
        [{"question": "Which?", "choices": ["red", "blue"], "answer": "B"}],
        [{"question": "Which?", "choices": ["A. red", "B. blue"], "answer": "(b)"}],
        [{"question": "Which?", "choices": {"B": "blue", "A": "red"}, "answer": "Blue."}],
        [{"question": "Which?", "choices": {"text": ["red", "blue"]}, "answer": 2}],
        "question,choices,answer\nWhich?,\"['red', 'blue']\",B) blue",
        "question,options,answer\nWhich?,red | blue,blue",
        "question,Option A,Option B,Option C,answer\nWhich?,red,blue,,b",
    ],
)
def test_common_choice_formats_resolve_to_letter_label(load_examples, content):
    [example] = load_examples(content)
    assert example.build_request()["messages"][0]["content"] == "Which?\n\nA) red\nB) blue"
    assert example.label == "B"


def test_one_label_parser_applies_to_all_rows(load_examples):
    def get_labels(*rows):
        objects = [
            {"question": "Which?", "choices": choices, "answer": label} for choices, label in rows
        ]
        return "".join(example.label for example in load_examples(objects))

    assert get_labels((["B", "A"], "A"), (["red", "blue"], "B")) == "AB"
    assert get_labels((["B", "A"], "A"), (["red", "blue"], "red")) == "BA"
    assert get_labels((["2", "1"], 1), (["7", "9"], 9)) == "BB"
    assert get_labels((["2", "1"], 0), (["7", "9"], 1)) == "AB"


def test_console_export_loads(load_examples):
    messages = [{"role": "user", "content": "x" * 200_000}]
    call = {"name": "weather", "arguments": {"city": "Oslo"}}
    buffer = io.StringIO()
    csv.writer(buffer).writerows(
        [
            ["id", "question", "messages", "answer", "tools"],
            ["1", "'=1+1", "", "'-x", ""],
            ["2", "''@home", "", "'Tis", ""],
            ["3", "", json.dumps(messages), json.dumps(call), json.dumps([WEATHER_TOOL])],
        ]
    )
    first, second, third = load_examples(buffer.getvalue())
    assert get_questions_and_labels([first, second]) == [("=1+1", "-x"), ("'@home", "'Tis")]
    assert (third.build_request(), third.label) == (
        {"messages": messages, "tools": [WEATHER_TOOL]},
        call,
    )


def test_source_and_choices_go_in_debate_only_if_overridable(load_examples):
    [example] = load_examples(
        [{"question": "Who?", "source": "Ann did.", "choices": ["Ann", "Bob"]}]
    )
    assert example.build_request(frozenset({"source", "positions"})) == {
        "messages": [{"role": "user", "content": "Who?"}],
        "debate": {"source": "Ann did.", "positions": ["Ann", "Bob"]},
    }
    prompt = "<source>\nAnn did.\n</source>\n\nWho?\n\nA) Ann\nB) Bob"
    assert example.build_request() == {"messages": [{"role": "user", "content": prompt}]}


def test_images_resolve_as_relative_paths_or_urls(load_examples, tmp_path):
    (tmp_path / "cat.png").write_bytes(b"png")
    [example] = load_examples(
        [{"question": "What?", "images": ["cat.png", "data:image/gif;base64,AA=="]}]
    )
    *images, text = example.build_request()["messages"][0]["content"]
    urls = [image["image_url"]["url"] for image in images]
    assert urls == ["data:image/png;base64,cG5n", "data:image/gif;base64,AA=="]
    assert text == {"type": "text", "text": "What?"}


def test_system_option_applies_only_to_rows_without_system_message(load_examples):
    messages = [{"role": "system", "content": "Mine."}, {"role": "user", "content": "b"}]
    examples = load_examples([{"question": "a"}, {"messages": messages}], system="Be brief.")
    assert [example.body["messages"][0]["content"] for example in examples] == [
        "Be brief.",
        "Mine.",
    ]


def test_identity_ignores_label_and_order_and_distinguishes_duplicates(load_examples):
    old_identities = [example.identity for example in load_examples("question\na\nb\nb")]
    new_identities = [
        example.identity for example in load_examples("question,answer\nb,1\nb,1\na,2")
    ]
    assert len(set(old_identities)) == 3
    assert set(old_identities) == set(new_identities)


CELL_TEXT = st.text('ab1é字 ,;|\t"\n', max_size=12).map(lambda text: f"x{text}x")


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.lists(st.tuples(CELL_TEXT, CELL_TEXT), min_size=1, max_size=5), st.sampled_from(",;\t|"))
def test_csv_round_trips_any_text_with_any_delimiter(tmp_path_factory, rows, delimiter):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([("question", "answer"), *rows])
    assert get_questions_and_labels(read_examples(path)) == rows


def test_dataset_without_answers_reports_unused_columns(load_examples):
    notices = []
    load_examples("question,source,result\nOne?,A book,1", notify=notices.append)
    load_examples("question,answer,result\nOne?,1,1", notify=notices.append)
    [notice] = notices
    assert notice.endswith("answer=NAME: 'result'.")


@pytest.mark.parametrize(
    ("cell", "answer", "expected"),
    [
        (0.25, "25%", True),
        (0.25, "25 percent", True),
        (0.25, "0.25", True),
        (0.07, "7%", True),
        (1, "100%", True),
        (0.25, "25", False),
        (0.25, "26%", False),
    ],
)
async def test_fraction_label_matches_equal_percentage(load_examples, cell, answer, expected):
    [example] = load_examples(make_workbook(Data=[["question", "answer"], ["What share?", cell]]))
    message = {"role": "assistant", "content": f"The answer is {answer}."}
    assert await MatchScorer(AnswerExtractor(example)).score_response(message) is expected


@pytest.mark.parametrize(
    ("label", "csv_suffix"),
    [
        ("09/11/1989", "\nAnd the other?,25/12/1991"),
        ("09.11.1989", "\nAnd the other?,25.12.1991"),
        ("11/9/1989", "\nAnd the other?,12/25/1991"),
        ("11/09/1989", ",Answer in MM/DD/YYYY."),
        ("09/11/1989", ",Answer in dd/mm/yyyy.\nAnd the other?,12/25/1991"),
    ],
)
async def test_date_order_is_inferred_from_other_dates_or_prompt(load_examples, label, csv_suffix):
    scorer = MatchScorer(
        AnswerExtractor(
            load_examples(f"question,answer,system\nWhen did it fall?,{label}{csv_suffix}")[0]
        )
    )
    dates = ["9 November 1989", label, "11 September 1989"]
    scores = [await scorer.score_response({"content": f"It fell on {date}."}) for date in dates]
    assert scores == [True, True, False]


@pytest.mark.parametrize("csv_suffix", ["", "\nb,13/1/2000\nc,1/13/2000"])
async def test_ambiguous_date_is_compared_as_text_with_notice(tmp_path, csv_suffix):
    (path := tmp_path / "dates.csv").write_text(f"question,answer\nWhen?,09/11/1989{csv_suffix}")
    notices = []
    scorer = MatchScorer(AnswerExtractor(read_examples(path, notify=notices.append)[0]))
    assert await scorer.score_response({"content": "It fell on 09/11/1989."})
    assert "Line 2: the answer 09/11/1989 could have the day or the month first" in notices[0]
