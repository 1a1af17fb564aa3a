"""Rewrite inequalities in one variable, and set membership, in interval notation."""

import re

_BOUND = r"(?:[^a-zA-Z<>≤≥=,\\]|\\(?:frac|sqrt|pi|infty)(?![a-z]))+"
_INEQUALITY = re.compile(
    rf"(?:(?P<left>{_BOUND})(?P<first>[<>≤≥]))?(?P<variable>[a-z])"
    rf"(?:(?P<second>[<>≤≥])(?P<right>{_BOUND}))?"
)
_OPERATOR = re.compile(r"<=|>=|\\[lg](?:eq(?:slant)?|e|t)(?![a-z])")
_OPERATOR_SYMBOLS = {"<=": "≤", ">=": "≥", r"\le": "≤", r"\ge": "≥", r"\lt": "<", r"\gt": ">"}
_MEMBERSHIP = re.compile(r"([a-z]) ?(?:\\in(?![a-z])|∈) ?(.+)")
_UNION = re.compile(r",? or |\\cup|∪")
_HAS_RELATION = re.compile(r"[<>≤≥∈]|\\(?:[lg][et]|in)")


def convert_to_intervals(text: str) -> tuple[str, str] | None:
    r"""Return the variable and its set: ("x", "[1,2)\cup(5,\infty)") for "1 ≤ x < 2 or x > 5"."""
    if not _HAS_RELATION.search(text):
        return None
    if membership := _MEMBERSHIP.fullmatch(text):
        return membership[1], membership[2]
    text = _OPERATOR.sub(lambda operator: _OPERATOR_SYMBOLS[operator[0][:3]], text)
    variables, intervals = set(), []
    for part in _UNION.split(text):
        inequality = _INEQUALITY.fullmatch(part.replace(" ", ""))
        if not inequality or not (interval := _format_interval(inequality)):
            return None
        variables.add(inequality["variable"])
        intervals.append(interval)
    return (variables.pop(), r"\cup".join(intervals)) if len(variables) == 1 else None


def _format_interval(inequality: re.Match[str]) -> str | None:
    lower_ends, upper_ends = [], []
    for bound, operator, lower_bound_operators in (
        (inequality["left"], inequality["first"], "<≤"),
        (inequality["right"], inequality["second"], ">≥"),
    ):
        if bound and operator in lower_bound_operators:
            lower_ends.append(("(" if operator in "<>" else "[") + bound)
        elif bound:
            upper_ends.append(bound + (")" if operator in "<>" else "]"))
    if max(len(lower_ends), len(upper_ends)) != 1:
        return None
    return ",".join([*(lower_ends or [r"(-\infty"]), *(upper_ends or [r"\infty)"])])
