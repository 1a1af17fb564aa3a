"""Parse dates and times of day."""

import re

from graphs.answers.answer import Answer
from graphs.answers.lexicon import PhraseMatcher, load_table

_MONTHS = load_table("months")
# Fast pre-check: every date or time matches one of the next two patterns.
_MONTH_NAME = PhraseMatcher(_MONTHS)
_NUMERIC_DATE_CUE = re.compile(r"\d(?:[-/.年]\d\d?[-/.月]\d|:\d| ?[ap]\.?m)")
_DAY = r"(?P<day>\d{1,2})(?:st|nd|rd|th|er|\.)?"
_MONTH = r"(?P<month>[^\W\d]{3,10})\.?"
_YEAR = r"(?:,? (?:de )?(?P<year>\d{4}))?(?!\d)"
_DATES = [
    re.compile(rf"\b{_DAY} (?:of |de )?{_MONTH}{_YEAR}"),
    re.compile(rf"\b{_MONTH} {_DAY}(?!\d){_YEAR}"),
    re.compile(r"(?<!\d)(?P<year>\d{4})[-/.年](?P<month>\d\d?)[-/.月](?P<day>\d\d?)(?!\d)日?"),
]
_DAY_OR_MONTH_FIRST = re.compile(r"(?<![\d.])(\d\d?)([-/.])(\d\d?)\2(\d{4})(?!\d)")
_TIME = re.compile(r"(?<![\d:.])(\d\d?)(?::([0-5]\d))?(?![\d:])(?: ?([ap])\.?m\b\.?)?")


def find_date_or_time(text: str) -> tuple[Answer, str] | None:
    """Return the first date or time in `text`, and `text` without it."""
    lowercase_text = text.lower()
    if not _NUMERIC_DATE_CUE.search(lowercase_text) and not _MONTH_NAME.search(lowercase_text):
        return None
    for pattern in _DATES:
        for date in pattern.finditer(lowercase_text):
            month = date["month"] if date["month"].isdecimal() else _MONTHS.get(date["month"])
            if month:
                year = frozenset(filter(None, [date["year"]]))
                return _split_off_answer(text, date, ("date", int(month), int(date["day"])), year)
    for date in _DAY_OR_MONTH_FIRST.finditer(lowercase_text):
        first, second = int(date[1]), int(date[3])
        # 01/02/2024 is ambiguous, so it equals only a date with the same field order.
        is_unambiguous = first == second or max(first, second) > 12
        key = (
            ("date", min(first, second), max(first, second))
            if is_unambiguous
            else ("unclear", first, second)
        )
        return _split_off_answer(text, date, key, frozenset([date[4]]))
    for time in _TIME.finditer(lowercase_text):
        if time[2] or time[3]:
            hour = int(time[1])
            meridiem = time[3] or ("p" if hour > 12 else "a" if time[1][0] == "0" else "")
            return _split_off_answer(
                text, time, ("time", hour % 12, int(time[2] or 0)), frozenset(meridiem)
            )
    return None


def _split_off_answer(
    text: str, match: re.Match[str], key: tuple[str, int, int], qualifiers: frozenset[str]
) -> tuple[Answer, str]:
    start, end = match.span()
    return Answer("date", text[start:end], " ".join(map(str, key)), qualifiers), text[
        :start
    ] + text[end:]
