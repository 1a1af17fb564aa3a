"""`debate-proxy eval`."""

import argparse

from middleware.cli.audit_options import add_comparison_options
from middleware.cli.experiment_options import add_data_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--endpoint",
        action="append",
        metavar="NAME",
        help="an endpoint to score; may be repeated (default: default)",
    )
    add_data_options(parser)
    add_comparison_options(parser)


def run(args: argparse.Namespace) -> int:
    if args.oversight or args.judge or args.best_of:
        from middleware.cli.audit_experiment import run_comparison

        return run_comparison(args)
    from middleware.cli.experiment import get_endpoint_variant, print_summary, run_experiment
    from middleware.cli.output.tables import print_evaluation
    from middleware.evaluation.baselines import Evaluation

    names = dict.fromkeys(args.endpoint or ["default"])
    summary = run_experiment(
        args,
        lambda settings, _: Evaluation([get_endpoint_variant(settings, name) for name in names]),
    )
    return print_summary(summary, args, print_evaluation)
