"""The command-line options shared by `eval`, `tune` and `audit`."""

import argparse
import codecs
import json
from math import isfinite
from pathlib import Path
from typing import Any

from middleware.cli.options import add_settings_options, parse_positive_int

# The exit status of a run that reached --budget or --budget-tokens.
BUDGET_EXCEEDED_STATUS = 3


def add_data_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, metavar="DATA", help="a JSON Lines, CSV or xlsx file")
    add_settings_options(parser)
    parser.add_argument(
        "--limit", type=parse_positive_int, metavar="N", help="use the first N questions"
    )
    parser.add_argument("--json", action="store_true", help="print the results as one JSON object")

    add_argument = parser.add_argument_group("data and requests").add_argument
    add_argument("--system", metavar="TEXT", help="a system prompt, for rows that have none")
    add_argument(
        "--max-tokens", type=parse_positive_int, metavar="N", help="the maximum tokens of a reply"
    )
    add_argument(
        "--param",
        type=_parse_parameter,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="another request field, such as temperature=0.7; may be repeated",
    )
    add_argument(
        "--grader", metavar="MODEL", help="the model or endpoint that grades prose answers"
    )
    add_argument(
        "--tenant", metavar="NAME", help="the tenant of the human judges, if there are several"
    )
    add_argument(
        "--column",
        type=_parse_column,
        action="append",
        default=[],
        metavar="FIELD=NAME",
        help="the column of a field, such as answer=gold, or source= for none; may be repeated",
    )
    add_argument("--sheet", metavar="NAME", help="the workbook sheet, if several have questions")
    add_argument("--encoding", type=_parse_encoding, help="if not UTF-8, UTF-16 or Windows-1252")

    add_argument = parser.add_argument_group("spending").add_argument
    add_argument("--budget", type=parse_amount, metavar="USD", help="the maximum cost of new calls")
    add_argument(
        "--budget-tokens",
        type=parse_positive_int,
        metavar="N",
        help="the maximum tokens of new calls",
    )
    add_argument(
        "--concurrency",
        type=parse_positive_int,
        default=8,
        metavar="N",
        help="concurrent calls (default: 8)",
    )
    add_argument(
        "--calls",
        type=Path,
        default=Path(".debate-proxy/calls.sqlite"),
        metavar="FILE",
        help="where calls are recorded and replayed from (default: %(default)s)",
    )
    add_argument("--estimate", action="store_true", help="print the estimate and stop")
    add_argument("-y", "--yes", action="store_true", help="skip the confirmation prompt")


def parse_amount(text: str) -> float:
    value = float(text.removeprefix("$"))
    if not (isfinite(value) and value > 0):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")
    return value


def _parse_parameter(text: str) -> tuple[str, Any]:
    name, separator, value = text.partition("=")
    if not (name and separator):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    if name in ("model", "messages", "n", "stream", "stream_options", "debate"):
        raise argparse.ArgumentTypeError(f"{name} cannot be set with --param")
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value


def _parse_column(text: str) -> tuple[str, str]:
    field, separator, name = text.partition("=")
    if not (field and separator):
        raise argparse.ArgumentTypeError(f"{text!r} is not FIELD=NAME")
    return field, name


def _parse_encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError:
        raise argparse.ArgumentTypeError(f"unknown encoding {name!r}") from None
