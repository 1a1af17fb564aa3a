"""Evaluate constant LaTeX expressions in floating point, to prove most pairs different cheaply."""

import math
import re
from functools import lru_cache

_TOKEN = re.compile(r"\d+(?:\.\d+)?|\\[a-z]+|\S")
_MULTIPLICATION_OPERATORS = ("*", r"\cdot", r"\times")
_CLOSING_BRACKETS = {"(": ")", "{": "}"}
# Without explicit grouping, "2\frac{1}{2}", "1/2\pi", "2^10" and "\sqrt 12" have two readings.
_AMBIGUOUS_NOTATION = re.compile(r"\d ?\\frac|/[^-+*]*[^-+*/{(][\\(]|\^\d\d|\\(?:sqrt|frac)(?!\{)")
_TOLERANCE = 1e-6


def are_values_different(left: str, right: str) -> bool:
    """Return True only if both expressions are real constants and certainly differ."""
    first, second = _evaluate_constant(left), _evaluate_constant(right)
    if first is None or second is None:
        return False
    return not math.isclose(first, second, rel_tol=_TOLERANCE)


@lru_cache(maxsize=4096)
def _evaluate_constant(source: str) -> float | None:
    if _AMBIGUOUS_NOTATION.search(source):
        return None
    tokens = _TOKEN.findall(source)[::-1]
    try:
        value = _evaluate_sum(tokens)
    except (ArithmeticError, ValueError, IndexError, RecursionError):
        return None
    return value if not tokens and math.isfinite(value) else None


# Recursive descent. Each function pops its input from `tokens`, which is in reverse order.


def _evaluate_sum(tokens: list[str]) -> float:
    terms = [_evaluate_product(tokens)]
    while tokens and tokens[-1] in ("+", "-"):
        terms.append(_evaluate_product(tokens))
    total = math.fsum(terms)
    if abs(total) < _TOLERANCE * max(map(abs, terms)):
        raise ArithmeticError("The terms cancel, so the sum is dominated by rounding errors")
    return total


def _evaluate_product(tokens: list[str]) -> float:
    value = _evaluate_power(tokens)
    while tokens and tokens[-1] not in ("+", "-", ")", "}"):
        has_operator = tokens[-1] == "/" or tokens[-1] in _MULTIPLICATION_OPERATORS
        is_division = has_operator and tokens.pop() == "/"
        factor = _evaluate_power(tokens)
        value = _check_range(value / factor if is_division else value * factor)
    return value


def _evaluate_power(tokens: list[str]) -> float:
    if tokens[-1] in ("+", "-"):
        return (-1 if tokens.pop() == "-" else 1) * _evaluate_power(tokens)
    value = _evaluate_atom(tokens)
    if tokens and tokens[-1] == "^":
        tokens.pop()
        return _check_range(math.pow(value, _evaluate_atom(tokens)))
    return value


def _evaluate_atom(tokens: list[str]) -> float:
    token = tokens.pop()
    if token in _CLOSING_BRACKETS:
        value = _evaluate_sum(tokens)
        if tokens.pop() != _CLOSING_BRACKETS[token]:
            raise ValueError(f"Unbalanced {token!r}")
        return value
    if token == r"\frac":
        return _check_range(_evaluate_atom(tokens) / _evaluate_atom(tokens))
    if token == r"\sqrt":
        return math.sqrt(_evaluate_atom(tokens))
    return math.pi if token == r"\pi" else float(token)


def _check_range(value: float) -> float:
    if not 1e-300 < abs(value) < 1e300:
        raise ArithmeticError(f"{value} may have underflowed or overflowed")
    return value
