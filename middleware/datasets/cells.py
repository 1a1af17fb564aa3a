"""Parses the lists and objects that a text cell may contain."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

_MAX_LITERAL_LENGTH = 100_000


def parse_structured_value(value: Any) -> Any:
    """Parse a list or an object written as JSON or as a Python literal, as pandas exports it."""
    if isinstance(value, str) and (text := value.strip()).startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
        # numpy omits the commas, and `literal_eval` would concatenate the adjacent strings.
        if len(text) < _MAX_LITERAL_LENGTH and not re.search(r"['\"]\s+['\"]", text):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return ast.literal_eval(text)
    return value
