"""Parse the options of a multiple-choice question."""

import re

from graphs.answers.lexicon import load_phrases
from graphs.answers.text import strip_markdown

_CHOICE_CUES = load_phrases("question", "choice")
_SUBQUESTION_CUES = load_phrases("question", "subquestion")
_LABEL = re.compile(
    r"\s(?:[-*] )?(?:\*\*)?(?:[Oo]ption )?[(\[]?([A-Za-z]|\d{1,2})(?:[)\]]|[.:](?!\d))"
)
# In code, "a.sort()" and "f(a, b)" contain no labels.
_CODE = re.compile(r"(?s)```.*?```|\[PYTHON\].*?\[/PYTHON\]|\b[a-z]\.\w+\(")
_UNLABELED_OPTIONS = re.compile(r"\n(?i:options|choices):[ \t]*((?:\n[-*•] .*)+)")


def find_options(text: str) -> dict[str, str]:
    """Return the option texts by label. An unlabeled option uses its text as its label."""
    options = _find_labeled_options(f"\n{text}")
    if not options:
        list_match = _UNLABELED_OPTIONS.search(f"\n{text}")
        lines = list_match[1].splitlines()[1:] if list_match else []
        return {line[2:].strip(): line[2:].strip() for line in lines}
    texts = [option.lower() for option in options.values()]
    if (
        sum(text.endswith("?") or bool(_SUBQUESTION_CUES.match(text)) for text in texts)
        > len(texts) / 2
    ):
        return {}  # These are subquestions, not options.
    return {} if "1" in options and not _CHOICE_CUES.search(text.lower()) else options


def is_option(line: str) -> bool:
    return bool(_LABEL.match(f" {line}"))


def _find_labeled_options(text: str) -> dict[str, str]:
    """Return the last label sequence that starts at A or 1. Letters take precedence."""
    label_matches = list(_LABEL.finditer(_CODE.sub(lambda code: "x" * len(code[0]), text)))
    for first_label in "Aa1" if len(label_matches) > 1 else "":
        sequences: list[list[re.Match[str]]] = []
        for label_match in label_matches:
            if label_match[1] == first_label:
                sequences.append([label_match])
            elif sequences and label_match[1] == _get_label(first_label, len(sequences[-1])):
                sequences[-1].append(label_match)
        if sequence := next(
            (sequence for sequence in reversed(sequences) if len(sequence) > 1), None
        ):
            end_offsets = [label_match.start() for label_match in sequence[1:]] + [len(text)]
            texts = [
                text[label_match.end() : end]
                for label_match, end in zip(sequence, end_offsets, strict=True)
            ]
            lines = [strip_markdown(item.strip().partition("\n")[0]).strip(" ,;") for item in texts]
            return {
                label_match[1].upper(): line
                for label_match, line in zip(sequence, lines, strict=True)
            }
    return {}


def _get_label(first_label: str, index: int) -> str:
    return str(index + 1) if first_label == "1" else chr(ord(first_label) + index)
