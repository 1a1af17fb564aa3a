"""The command-line options that select a judge and enable the protocol comparison."""

import argparse

from middleware.cli.options import make_count_list_parser

_MAX_DRAFT_COUNT = 32


def add_judge_option(options: "argparse._ActionsContainer") -> None:
    options.add_argument("--judge", metavar="MODEL", help="instead of the endpoint's judge")


def add_comparison_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("oversight")
    group.add_argument(
        "--oversight",
        action="store_true",
        help="score the judge alone, after consultancy and after debate",
    )
    add_judge_option(group)
    group.add_argument(
        "--best-of",
        type=make_count_list_parser(_MAX_DRAFT_COUNT),
        metavar="N,N",
        help="also score it when each argument is the best of N drafts, such as 1,2,4",
    )
