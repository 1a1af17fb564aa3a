"""The column names that evaluation tools and benchmarks use for each field of an example."""

import re

# Alias groups by field, in descending priority. Two columns in one group are ambiguous.
# Names are compared in lowercase, without spaces, underscores or hyphens.
COLUMN_ALIASES = {
    "question": (
        "question messages",
        "input inputs prompt query problem userinput userquery instruction inputtext questiontext",
    ),
    "answer": (
        # In Ragas, `answer` is the output of the evaluated system.
        "groundtruth groundtruths",
        "answer expected expectedoutput expectedanswer expectedresponse expectedlabel ideal "
        "idealanswer gold goldanswer goldlabel referenceanswer referenceoutput correctanswer "
        "rightanswer trueanswer truelabel bestanswer",
        "answerkey finalanswer correctoption correctchoice correctlabel acceptedanswers "
        "correctanswers target targets reference references completion preferredoutput assert",
        "label labels correct outputs",
        "solution",
    ),
    "source": (
        "source",
        "retrievedcontexts retrievalcontext",
        "context contexts passage",
        "referencecontexts",
    ),
    "choices": ("choices options", "endings"),
    "system": ("system", "systemprompt systemmessage instructions"),
    "tools": ("tools", "function functions"),
    "images": ("images",),
    "tool choice": ("toolchoice",),
    "response format": ("responseformat",),
}
# For `--column` only: these are `answer`, with the meaning of a list stated.
ANY_ANSWER_FIELD = "any answer"
JSON_ANSWER_FIELD = "json answer"

NATIVE_PROMPT_COLUMNS = ("question", "messages")
# Columns whose value may be an object of further columns, which are then named `parent.key`.
INPUT_CONTAINERS = ("inputs", "input", "vars", "body", "item")
OUTPUT_CONTAINERS = ("outputs", "reference outputs")
# promptfoo's assertion columns.
ASSERTION_COLUMN_PATTERN = re.compile(r"__expected\d*|assert")
CHOICE_COLUMN_PATTERN = re.compile(r"(?:(?:choice|option) ?([a-z]|\d\d?)|([a-h]))")

_SPELLING_VARIANTS = {
    "questions": "question",
    "answers": "answer",
    "options": "choices",
    "image": "images",
}
_PRIORITIES = {
    field: {alias: priority for priority, group in enumerate(groups) for alias in group.split()}
    for field, groups in COLUMN_ALIASES.items()
}
# LangSmith's CSV export prefixes each key of `inputs` and `outputs`.
_PREFIX_PATTERN = re.compile(r"^(?:inputs?|outputs?) (?=.)")


def normalize_column_name(name: object) -> str:
    text = str(name).strip("\ufeff\"' ").lower()
    if ASSERTION_COLUMN_PATTERN.fullmatch(text):
        return text
    text = " ".join(text.replace("_", " ").split()).strip("\ufeff\"':* ")
    return _SPELLING_VARIANTS.get(text, text)


def get_alias_key(column: str) -> str:
    """Return the form of a normalized column name that `COLUMN_ALIASES` uses."""
    if column.startswith("__expected"):
        return "expected"
    parent, _, key = column.partition(".")
    name = key if key and parent in (*INPUT_CONTAINERS, *OUTPUT_CONTAINERS) else column
    return re.sub("[ -]", "", name)


def get_alias_priority(field: str, column: str) -> int | None:
    """Return the index of the alias group of `field` that contains `column`, or None."""
    priority = _PRIORITIES[field].get(get_alias_key(column))
    if priority is None and column.startswith("output" if field == "answer" else "input"):
        return _PRIORITIES[field].get(get_alias_key(_PREFIX_PATTERN.sub("", column)))
    return priority
