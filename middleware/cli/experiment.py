"""Runs an experiment from the command line: load the data, estimate, confirm, run, summarize."""

import argparse
import gc
import logging
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from rich.prompt import Confirm

from middleware.cli.experiment_options import BUDGET_EXCEEDED_STATUS
from middleware.cli.options import open_settings
from middleware.cli.output.progress import STDERR, ProgressBars, print_status
from middleware.cli.output.tables import print_json
from middleware.datasets.example import Example
from middleware.datasets.loader import read_examples
from middleware.errors import ProxyError
from middleware.evaluation.budget import BudgetLimiter
from middleware.evaluation.call_store import CallStore
from middleware.evaluation.estimate import estimate_run_usage, format_estimate
from middleware.evaluation.formatting import format_count
from middleware.evaluation.recording import CallRecorder
from middleware.evaluation.runner import Experiment, ReplayCache, RowT, Runner
from middleware.evaluation.scorers.model_graded import needs_grader
from middleware.evaluation.summaries import SUMMARY_VERSION, EstimateSummary, RunSummary
from middleware.evaluation.variants import Variant
from middleware.service.auth import ANONYMOUS_CALLER, Caller, resolve_tenant
from middleware.service.service import Service
from middleware.settings.endpoint import Endpoint
from middleware.settings.schema import Settings

if sys.platform == "win32":
    from asyncio import run
else:
    from uvloop import run

SummaryT = TypeVar("SummaryT", bound=RunSummary)

_MAX_REPORTED_ERRORS = 5


def run_experiment(
    args: argparse.Namespace,
    create_experiment: Callable[[Settings, list[Example]], Experiment[RowT, SummaryT]],
    requires_labels: bool = True,
    variant_noun: str = "setting",
) -> SummaryT | None:
    """Return the experiment's summary. With `--estimate`, print the estimate and return None."""
    examples = _load_examples(args, requires_labels)
    with open_settings(args) as settings, _tune_garbage_collector():
        experiment = create_experiment(settings, examples)
        return run(_estimate_and_run(experiment, examples, settings, args, variant_noun))


def print_summary(
    summary: SummaryT | None, args: argparse.Namespace, print_tables: Callable[[SummaryT], None]
) -> int:
    """Print `summary` as JSON or with `print_tables`, and return the exit status."""
    if summary is None:
        return 0
    if args.json:
        print_json(summary)
    else:
        print_tables(summary)
    return BUDGET_EXCEEDED_STATUS if summary["unfinished"] else 0


def get_endpoint_variant(settings: Settings, name: str) -> Variant:
    if name not in settings.endpoints:
        endpoint_names = ", ".join(settings.endpoints)
        raise ProxyError(f"No endpoint is named {name!r} (known: {endpoint_names}).")
    return Variant(name, name, settings.endpoints[name])


def _load_examples(args: argparse.Namespace, requires_labels: bool) -> list[Example]:
    parameters = dict(args.param)
    if args.max_tokens:
        parameters["max_tokens"] = args.max_tokens
    examples = read_examples(
        args.data,
        system=args.system,
        parameters=parameters,
        encoding=args.encoding,
        sheet=args.sheet,
        columns=dict(args.column),
        notify=print_status,
    )
    unlabeled_lines = [example.line for example in examples if example.label is None]
    if requires_labels and len(unlabeled_lines) == len(examples):
        raise ProxyError(
            f"{args.data}: no row has an `answer`. Only `tune` works without labels; "
            "to compare models, it needs --reference."
        )
    if requires_labels and unlabeled_lines:
        skipped_rows = format_count(len(unlabeled_lines), "row")
        print_status(
            f"Skipped {skipped_rows} with no `answer`, first on line {unlabeled_lines[0]}."
        )
        examples = [example for example in examples if example.label is not None]
    return examples[: args.limit]


async def _estimate_and_run(
    experiment: Experiment[RowT, SummaryT],
    examples: list[Example],
    settings: Settings,
    args: argparse.Namespace,
    variant_noun: str,
) -> SummaryT | None:
    grader = await _resolve_grader(examples, settings, args)
    caller = _resolve_caller(experiment.variants, settings, args.tenant)
    with CallStore(args.calls) as call_store, _suppress_debate_logs():
        replay_cache: ReplayCache = {}
        with ProgressBars(note="from recorded calls") as progress:
            estimate = await estimate_run_usage(
                experiment, examples, settings, call_store, grader, replay_cache, progress
            )
        print_status(
            f"{format_count(len(examples), 'question')}, "
            f"{format_count(len(experiment.variants), variant_noun)}. "
            f"{format_estimate(estimate, args.max_tokens)}"
        )
        if args.estimate:
            if args.json:
                print_json(EstimateSummary(version=SUMMARY_VERSION, estimate=estimate))
            return None
        if not (args.yes or (estimate and not estimate["most"]["calls"]) or _confirm_run()):
            raise ProxyError("Canceled; no calls were made.")
        limiter = BudgetLimiter(args.concurrency, args.budget, args.budget_tokens)
        recorder = CallRecorder(settings, call_store, limiter)
        async with Service(settings) as service:
            with ProgressBars(recorder) as progress:
                runner = Runner(service, recorder, grader, progress, caller, replay_cache)
                rows = await experiment.run(runner, examples)
    if not rows:
        raise ProxyError(
            "The budget ran out before one question finished. "
            "Raise --budget or --budget-tokens to resume."
        )
    run_summary: RunSummary = {
        "version": SUMMARY_VERSION,
        "data": str(args.data),
        "questions": len(rows),
        "labelled": sum(row.example.label is not None for row in rows),
        "unfinished": len(examples) - len(rows),
        "model_graded": sum(row.is_model_graded for row in rows),
        "grader": args.grader if grader else None,
        "failed_calls": dict(recorder.error_counts.most_common(_MAX_REPORTED_ERRORS)),
        "estimate": estimate,
        "spent": limiter.usage.to_json(),
    }
    return experiment.summarize_rows(rows, run_summary)


@contextmanager
def _tune_garbage_collector() -> Iterator[None]:
    """Freeze long-lived objects and lower the GC thresholds; each debate creates cycles."""
    gc.freeze()
    gc.set_threshold(20_000, 2, 4)
    try:
        yield
    finally:
        gc.unfreeze()


@contextmanager
def _suppress_debate_logs() -> Iterator[None]:
    """Per-debate log lines would disrupt the progress bar, and the summary counts the failures."""

    def lacks_debate_id(record: logging.LogRecord) -> bool:
        return "debate_id" not in getattr(record, "fields", {})

    logger = logging.getLogger("debate")
    logger.addFilter(lacks_debate_id)
    try:
        yield
    finally:
        logger.removeFilter(lacks_debate_id)


def _resolve_caller(variants: list[Variant], settings: Settings, tenant: str | None) -> Caller:
    """A run uses no API key, but needs a tenant if a human judges: review queues are per tenant."""
    if not any(variant.has_human_judge for variant in variants):
        return ANONYMOUS_CALLER
    tenant = resolve_tenant(settings, tenant)
    print_status(
        "Each debate waits for a verdict in the console of a server that has these settings."
    )
    return Caller(tenant)


async def _resolve_grader(
    examples: list[Example], settings: Settings, args: argparse.Namespace
) -> Variant | None:
    for example in examples:
        if await needs_grader(example):
            break
    else:
        return None
    if not args.grader:
        raise ProxyError(
            f"{args.data}: line {example.line}: the answer is prose, which only a model can "
            "grade. Specify one with --grader, or shorten the answer to a number, name or label."
        )
    if args.grader in settings.endpoints:
        return get_endpoint_variant(settings, args.grader)
    endpoint = Endpoint.model_validate({"protocol": "direct", "model": args.grader})
    return Variant("grader", "default", endpoint)


def _confirm_run() -> bool:
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return True
    # The event loop's SIGINT handler would not interrupt the blocking prompt.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return Confirm.ask("Go on?", console=STDERR, default=False)
    except EOFError:
        return False
    finally:
        signal.signal(signal.SIGINT, previous_handler)
