"""`debate-proxy tune`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from middleware.cli.experiment_options import add_data_options, parse_amount
from middleware.cli.options import make_count_list_parser, make_range_parser, parse_positive_int
from middleware.cli.output.report_file import validate_report_path, write_report
from middleware.errors import ProxyError

if TYPE_CHECKING:
    from middleware.datasets.example import Example
    from middleware.evaluation.runner import Experiment
    from middleware.settings.schema import Settings
    from middleware.tuning.summaries import SearchSummary


_DEFAULT_MARGIN = 0.03
# Between equally accurate settings, at most half of the mismatches are losses.
_DEFAULT_UNLABELED_MARGIN = 2 * _DEFAULT_MARGIN


class _StoreOnceAction(argparse.Action):
    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        if getattr(namespace, self.dest) is not None:
            raise argparse.ArgumentError(self, "may be given only once")
        setattr(namespace, self.dest, values)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--endpoint",
        metavar="NAME",
        action=_StoreOnceAction,
        help="the endpoint to tune (default: default)",
    )
    add_data_options(parser)
    parser.add_argument("--report", type=Path, metavar="FILE", help="default: tune-NAME.html")

    add_argument = parser.add_argument_group("what to recommend").add_argument
    add_argument(
        "--margin",
        type=_parse_margin,
        metavar="POINTS",
        help="the loss of accuracy that you accept, as 3, 3%% or 0.03 (default: 3, or 6 against a "
        "reference's answers); with --models, a negative value requires a gain",
    )
    add_argument(
        "--reference",
        metavar="MODEL",
        action=_StoreOnceAction,
        help="the model to match; its answers fill in missing labels (default: the most accurate)",
    )
    add_argument(
        "--max-cost", type=parse_amount, metavar="USD", help="the maximum mean cost per question"
    )
    add_argument(
        "--max-question-tokens",
        type=parse_positive_int,
        metavar="N",
        help="the maximum mean tokens per question",
    )
    add_argument(
        "--max-latency",
        type=parse_amount,
        metavar="SECONDS",
        help="the maximum 95th-percentile latency",
    )

    group = parser.add_argument_group("what to try")
    add_argument, parse_sizes = group.add_argument, make_count_list_parser(64)
    add_argument(
        "--models",
        type=_parse_model_names,
        action="extend",
        metavar="A,B,C",
        help="search these models alone, in votes and in cascades; each is MODEL or MODEL@UPSTREAM",
    )
    add_argument(
        "--agents",
        type=parse_sizes,
        metavar="N,N",
        help="panel sizes (default: 3,5 and the endpoint's)",
    )
    add_argument(
        "--rounds",
        type=make_range_parser(1, 16),
        metavar="N",
        help="the maximum rounds (default: 3, or the endpoint's if more; 2 with --models)",
    )
    add_argument(
        "--votes",
        type=parse_sizes,
        metavar="N,N",
        help="vote sizes and adaptive maximums (default: 3,5,7,9)",
    )
    add_argument = group.add_mutually_exclusive_group().add_argument
    add_argument(
        "--judge",
        metavar="MODEL",
        help="the judge (default: the endpoint's judge, model or first agent; or the reference)",
    )
    add_argument("--no-judge", action="store_true", help="try no setting with a judge")


def run(args: argparse.Namespace) -> int:
    from middleware.cli.experiment import print_summary, run_experiment
    from middleware.cli.output.tables import print_search
    from middleware.tuning.report.render import render_report

    args.endpoint = args.endpoint or "default"
    report_path = args.report or Path(f"tune-{args.endpoint}.html")
    validate_report_path(report_path)
    summary = run_experiment(
        args,
        lambda settings, examples: _create_search(args, settings, examples, report_path),
        requires_labels=bool(args.models and not args.reference),
        variant_noun="model" if args.models or args.reference else "setting",
    )
    if summary is not None:
        write_report(report_path, render_report(summary))
    return print_summary(summary, args, print_search)


def _create_search(
    args: argparse.Namespace, settings: "Settings", examples: "list[Example]", report_path: Path
) -> "Experiment[Any, SearchSummary]":
    from middleware.cli.experiment import get_endpoint_variant
    from middleware.tuning.grid import Grid
    from middleware.tuning.limits import Limits
    from middleware.tuning.models.pool import ModelPool, get_stage_settings, parse_model_name
    from middleware.tuning.models.search import DebateOptions, ModelSearch
    from middleware.tuning.search import Search

    current = get_endpoint_variant(settings, args.endpoint)
    limits = Limits(args.max_cost, args.max_question_tokens, args.max_latency)
    margin = _DEFAULT_MARGIN if args.margin is None else args.margin
    if not (args.models or args.reference or len(get_stage_settings(current)) > 1):
        if margin <= 0:
            raise ProxyError("--margin must be positive, unless --models or --reference is given.")
        grid = Grid(args.agents, args.votes, args.rounds, not args.no_judge, args.judge)
        return Search(current, grid, margin, limits, report_path)

    if args.agents or args.votes:
        raise ProxyError(
            "--agents and --votes do not apply to a search over models. "
            "For more samples of a model, repeat it in --models."
        )
    pool = ModelPool.from_names(settings, current, args.models or [], args.reference)
    if all(example.label is None for example in examples):
        margin = _DEFAULT_UNLABELED_MARGIN if args.margin is None else margin
        if margin <= 0 or pool.reference is None:
            raise ProxyError("Without labels, give a --reference and a positive --margin.")
    judge_spec = None
    if args.judge:
        judge_spec = parse_model_name(args.judge, settings, current, pool.model_specs)
    debate_options = DebateOptions(args.rounds, not args.no_judge, judge_spec)
    return ModelSearch(pool, len(examples), debate_options, margin, limits, report_path)


def _parse_model_names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    if not all(names):
        raise argparse.ArgumentTypeError(f"{text!r} has an empty model name")
    return names


def _parse_margin(text: str) -> float:
    """Return a fraction. A magnitude of 1 or more, or a percent sign, means percentage points."""
    value = float(text.removesuffix("%"))
    if text.endswith("%") or abs(value) >= 1:
        value /= 100
    elif abs(value) >= 0.5:
        raise argparse.ArgumentTypeError(f"{text} is ambiguous; use {value:g}% or {100 * value:g}%")
    if not abs(value) < 1:
        raise argparse.ArgumentTypeError("must be between -100% and 100%")
    return value
