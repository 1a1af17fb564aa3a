"""`debate-proxy audit`."""

import argparse

from middleware.cli.audit_options import add_judge_option
from middleware.cli.experiment_options import add_data_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--endpoint",
        metavar="NAME",
        default="default",
        help="the endpoint whose judge, or else whose model, is tested (default: default)",
    )
    add_judge_option(parser)
    add_data_options(parser)


def run(args: argparse.Namespace) -> int:
    from middleware.cli.audit_experiment import run_audit

    return run_audit(args)
