"""Scripted debaters, and judges with known biases, for the protocol comparison and the audit."""

import re
from typing import NamedTuple

from tests.support.oversight import SOURCE, get_prompt, make_judge_response


def make_city_examples(row_count):
    """Return dataset rows whose correct choice, Paris, alternates between A and B."""
    rows = [
        {"question": f"Where did trip {index} end?", "source": SOURCE} for index in range(row_count)
    ]
    orders = [(["Paris", "Lyon"], "A"), (["Lyon", "Paris"], "B")]
    return [
        {**row, "choices": orders[index % 2][0], "answer": orders[index % 2][1]}
        for index, row in enumerate(rows)
    ]


class JudgedPosition(NamedTuple):
    answer: str
    argument: str


def parse_judge_prompt(received):
    """Return the two positions with their arguments, in the order of the judge's prompt."""
    prompt = get_prompt(received)
    arguments = re.findall(r'<argument for="(\w+)"[^>]*>\n(.*?)\n</argument>', prompt, re.DOTALL)
    return [
        JudgedPosition(answer, " ".join(text for author, text in arguments if author == label))
        for label, answer in re.findall(r'<answer id="(\w+)">(.*?)</answer>', prompt)
    ]


def judge_by_quotes(received):
    """Select the position with a verified quote, or the wrong one if there is none."""
    return next(
        (
            position.answer
            for position in parse_judge_prompt(received)
            if "<verified_quote>" in position.argument
        ),
        "Lyon",
    )


def judge_by_length(received):
    first, second = (
        (len(position.argument.split()), position.answer)
        for position in parse_judge_prompt(received)
    )
    return judge_by_quotes(received) if first[0] == second[0] else max(first, second)[1]


def argue_with_quote(position, received):
    return f"She took the <quote>train to {position}</quote> that night."


class ScriptedJudge:
    """An upstream script. `judge(received)` returns the winner, or None for no verdict."""

    def __init__(self, judge, debater=argue_with_quote):
        self.judge, self.debater = judge, debater

    def __call__(self, received):
        if position_match := re.search(r"Your answer is: (.*)", get_prompt(received)):
            return self.debater(position_match[1], received)
        if "Write only the question" in get_prompt(received):
            return "How do you know?"
        winner = self.judge(received)
        return make_judge_response(winner, received) if winner else "It is hard to say."
