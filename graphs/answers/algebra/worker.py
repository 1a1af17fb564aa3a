"""The child process of `pool.py`. Reads one JSON pair of expressions per line until EOF.

It runs as a script and imports no project module.
"""

import faulthandler
import json
import signal
import sys
from contextlib import suppress
from dataclasses import replace
from typing import Any

import sympy  # type: ignore[import-untyped]
from math_verify import LatexExtractionConfig, grader, parse, verify  # type: ignore[import-untyped]

_MAX_MEMORY_BYTES = 2 << 30
_MAX_WORKING_DIGITS = 500


def are_expressions_equal(left: str, right: str) -> bool:
    first, second = _parse_latex(left), _parse_latex(right)
    if _are_proportional_equations(*first[:1], *second[:1]):
        return True
    # `verify` is asymmetric: it is lenient toward its second argument.
    return all(
        verify(gold, target, timeout_seconds=None)
        for gold, target in ((first, second), (second, first))
    )


def _are_proportional_equations(*expressions: Any) -> bool:
    """Return whether there are two equations, and one is a constant multiple of the other."""
    if len(expressions) != 2 or not all(isinstance(item, sympy.Eq) for item in expressions):
        return False
    try:
        first, second = (_convert_floats(item.lhs - item.rhs).doit() for item in expressions)
        ratio = sympy.cancel(first / second)
        return bool(first.free_symbols and ratio.is_number and ratio.is_finite and ratio != 0)
    except (TypeError, ValueError, AttributeError, sympy.PolynomialError):
        return False


def _parse_latex(source: str) -> Any:
    # Unit normalization would drop a trailing variable, making 2m equal to 2s.
    config = LatexExtractionConfig()
    config = replace(config, normalization_config=replace(config.normalization_config, units=False))
    return parse(
        f"${source}$",
        [config],
        fallback_mode="no_fallback",
        extraction_mode="first_match",
        parsing_timeout=None,
    )


def _are_values_equal(left: Any, right: Any, *_tolerances: int) -> bool:
    """Compare two scalars or matrices exactly, at any magnitude."""
    try:
        left, right = _convert_floats(left).doit(), _convert_floats(right).doit()
        if left == right:
            return True
        difference = left - right
        is_matrix = isinstance(difference, sympy.MatrixBase)
        return all(map(_is_zero, difference if is_matrix else [difference]))
    except (TypeError, ValueError, AttributeError):  # The operands cannot be subtracted.
        return False


def _convert_floats(value: Any) -> Any:
    return value.xreplace({atom: sympy.Rational(str(atom)) for atom in value.atoms(sympy.Float)})


def _is_zero(value: Any) -> bool:
    # A nonzero value at one point proves a difference without an expensive `simplify`.
    symbols = sorted(value.free_symbols, key=str)
    point = {symbol: sympy.Rational(7 + 4 * index, 13) for index, symbol in enumerate(symbols)}
    with suppress(ArithmeticError, TypeError, ValueError):
        sample = value.subs(point).evalf(strict=True, maxn=_MAX_WORKING_DIGITS)
        if sample.is_number and sample.is_finite and sample.is_zero is False:
            return False
    return bool(sympy.simplify(value).is_zero or (not symbols and value.equals(0)))


def _set_cpu_timer(seconds: float) -> None:
    """Terminate the process after `seconds`, or never if 0. Works without the GIL."""
    if sys.platform != "win32":
        signal.setitimer(signal.ITIMER_PROF, seconds)
    elif seconds:
        faulthandler.dump_traceback_later(seconds, exit=True)
    else:
        faulthandler.cancel_dump_traceback_later()


def main(cpu_seconds: float) -> None:
    if sys.platform != "win32":
        import resource

        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_AS, (_MAX_MEMORY_BYTES, _MAX_MEMORY_BYTES))
    # math-verify compares the elements of sets, intervals and equations with these two functions.
    # They round to an absolute tolerance, which makes all tiny values equal.
    grader.sympy_numeric_eq = _are_values_equal
    grader.sympy_symbolic_eq = lambda _left, _right: False
    # Warm up the parser and `simplify` before any timer runs.
    are_expressions_equal(r"\frac{(x+1)^2}{\sqrt{2}}", r"\frac{x^2+2x+1}{\sqrt{2}}")
    print("ready", flush=True)
    for line in sys.stdin:
        _set_cpu_timer(cpu_seconds)
        is_equal = are_expressions_equal(*json.loads(line))
        _set_cpu_timer(0)
        print("equal" if is_equal else "different", flush=True)


if __name__ == "__main__":
    main(float(sys.argv[1]))
