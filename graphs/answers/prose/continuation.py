"""Remove the further examples that a model invents after it answers a few-shot prompt."""

import re
from itertools import islice

from graphs.answers.prose.markers import find_markers
from graphs.answers.question import ParsedQuestion
from graphs.answers.values.span import parse_value

_QUESTION_HEADING = re.compile(r"\n(?:\*\*|#+ )?(Q|Question|Problem|Input)(?:\*\*)?:")
# The final line of a GSM8K solution, followed by a question and another solution
_SOLUTION_END = re.compile(r"(?ms)^#### ?[-$\d,.]++$(?=[^?#]{1,1000}+\?.{0,3000}?^#### ?[-$\d])")
_MAX_CONTEXT_CHARACTERS = 500


def remove_invented_examples(reply: str, question: ParsedQuestion) -> str:
    """Return `reply` up to the first new question that follows a stated answer."""
    if "\n" not in reply:
        return reply
    if (solution_end := "####" in reply and _SOLUTION_END.search(reply)) and (
        not question.is_multipart
    ):
        return reply[: solution_end.end()]
    # The first heading may only restate the question.
    for heading in islice(_QUESTION_HEADING.finditer(reply), 2):
        prefix = reply[: heading.start()].rstrip()
        prefix_tail = prefix[-_MAX_CONTEXT_CHARACTERS:]
        is_prompt_heading = heading[1][0] == "Q" or f"{heading[1]}:" in question.text
        has_answer = find_markers(prefix_tail, question) or parse_value(prefix_tail, question)
        if is_prompt_heading and has_answer and not question.is_multipart:
            return prefix
    return reply
