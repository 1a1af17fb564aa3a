"""`debate-proxy games`: small, exactly solved games that show when debate works."""

import argparse

from middleware.cli.options import make_range_parser
from middleware.cli.selfplay_support import parse_plot_path, translate_errors


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subparsers = parser.add_subparsers(dest="game", required=True)

    qbf_parser = subparsers.add_parser("qbf", help="debate quantified Boolean formulas")
    qbf_parser.set_defaults(handler=_run_qbf)
    qbf_parser.add_argument(
        "--variables", type=make_range_parser(2, 20), default=12, help="default: 12"
    )
    qbf_parser.add_argument(
        "--formulas", type=make_range_parser(1), default=1000, help="default: 1000"
    )
    qbf_parser.add_argument("--seed", type=make_range_parser(0), default=0)

    obfuscation_parser = subparsers.add_parser(
        "obfuscation", help="compute the payoff of a lie whose flaw cannot be located"
    )
    obfuscation_parser.set_defaults(handler=_run_obfuscation)
    obfuscation_parser.add_argument(
        "--depth", type=make_range_parser(1, 12), default=8, help="maximum depth; default: 8"
    )
    obfuscation_parser.add_argument(
        "--stability",
        type=make_range_parser(1.0, 5),
        default=2.0,
        help="stability that the payoffs assume; default: 2",
    )
    obfuscation_parser.add_argument(
        "--error",
        type=make_range_parser(0.0, 1),
        default=0.01,
        help="estimator error per split; default: 0.01",
    )
    obfuscation_parser.add_argument(
        "--plot", type=parse_plot_path, metavar="FILE", help="plot the results"
    )

    for game_parser in (qbf_parser, obfuscation_parser):
        game_parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> int:
    with translate_errors():
        args.handler(args)
    return 0


def _run_qbf(args: argparse.Namespace) -> None:
    from middleware.cli.output import games, games_json, tables
    from selfplay import qbf

    report = qbf.measure_judge_accuracy(args.variables, args.formulas, args.seed)
    if args.json:
        tables.print_json(games_json.serialize_qbf_report(report))
    else:
        games.print_qbf_report(report)


def _run_obfuscation(args: argparse.Namespace) -> None:
    from middleware.cli.output import games, games_json, tables
    from selfplay import obfuscation

    results = obfuscation.compute_results(args.depth, args.stability, args.error)
    if args.plot:
        from selfplay import plots

        plots.plot_obfuscation(results, args.plot)
    if args.json:
        tables.print_json(games_json.serialize_obfuscation(results, args.stability, args.error))
    else:
        games.print_obfuscation(results, args.error)
