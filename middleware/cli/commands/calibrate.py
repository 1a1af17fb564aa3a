"""`debate-proxy calibrate`."""

import argparse
from pathlib import Path

from middleware.cli.experiment_options import add_data_options
from middleware.cli.output.report_file import validate_report_path, write_report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--endpoint", metavar="NAME", default="default", help="the endpoint to calibrate"
    )
    add_data_options(parser)
    parser.add_argument("--report", type=Path, metavar="FILE", help="default: calibrate-NAME.html")
    parser.add_argument(
        "--no-logprobs", action="store_true", help="do not ask the models for log-probabilities"
    )


def run(args: argparse.Namespace) -> int:
    from graphs.voting.confidence import allow_invalid_calibrations
    from middleware.cli.experiment import get_endpoint_variant, print_summary, run_experiment
    from middleware.cli.output.calibration import print_calibration
    from middleware.evaluation.calibration_experiment import CalibrationExperiment
    from middleware.evaluation.calibration_report import render_report

    report_path = args.report or Path(f"calibrate-{args.endpoint}.html")
    validate_report_path(report_path)
    with allow_invalid_calibrations():
        summary = run_experiment(
            args,
            lambda settings, _: CalibrationExperiment(
                get_endpoint_variant(settings, args.endpoint),
                settings,
                not args.no_logprobs,
                report_path,
            ),
        )
    if summary is not None:
        write_report(report_path, render_report(summary))
    return print_summary(summary, args, print_calibration)
