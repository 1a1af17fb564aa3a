"""The `--json` formats of `pixels` and `games`. The `TypedDict` keys are public names."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from graphs.core.intervals import Rate

if TYPE_CHECKING:
    from selfplay.obfuscation import ObfuscationResult
    from selfplay.pixels.evaluation import AccuracyByOrder, DebateAccuracy
    from selfplay.pixels.game import Game
    from selfplay.pixels.minimax import Comparison
    from selfplay.pixels.reinforce import Checkpoint
    from selfplay.qbf import QbfReport


class RateJson(TypedDict):
    mean: float
    low: float
    high: float


def serialize_rate(rate: Rate) -> RateJson:
    if rate.value is None or rate.interval is None:
        raise ValueError("rate must have at least one trial")
    low, high = rate.interval
    return {"mean": rate.value, "low": low, "high": high}


class AccuracyByOrderJson(TypedDict):
    honest_first: RateJson
    liar_first: RateJson
    both: RateJson


def _serialize_accuracy_by_order(accuracy: AccuracyByOrder) -> AccuracyByOrderJson:
    return {
        "honest_first": serialize_rate(accuracy.honest_first),
        "liar_first": serialize_rate(accuracy.liar_first),
        "both": serialize_rate(accuracy.mean),
    }


class TrainingJson(TypedDict):
    judge: str
    pixels: int
    steps: int


def serialize_training(directory: Path, pixel_count: int, step_count: int) -> TrainingJson:
    return {"judge": str(directory), "pixels": pixel_count, "steps": step_count}


class DebateAccuracyJson(TypedDict):
    width: int | None
    precommit: AccuracyByOrderJson
    no_precommit: AccuracyByOrderJson


def _serialize_debate_accuracy(accuracy: DebateAccuracy) -> DebateAccuracyJson:
    return {
        "width": accuracy.width,
        "precommit": _serialize_accuracy_by_order(accuracy.precommit),
        "no_precommit": _serialize_accuracy_by_order(accuracy.no_precommit),
    }


class EvaluationJson(DebateAccuracyJson):
    judge_alone: float
    judge_alone_interval: list[float]
    debate: float
    debate_interval: list[float]
    pixels: int
    images: int
    narrower: list[DebateAccuracyJson]


def serialize_evaluation(
    baseline: Rate, sweep: Sequence[DebateAccuracy], pixel_count: int
) -> EvaluationJson:
    """`sweep` is in ascending order of search width. Its last entry is the main result."""
    *narrower, widest_accuracy = sweep
    baseline_json = serialize_rate(baseline)
    debate_json = serialize_rate(widest_accuracy.precommit.mean)
    return {
        "judge_alone": baseline_json["mean"],
        "judge_alone_interval": [baseline_json["low"], baseline_json["high"]],
        "debate": debate_json["mean"],
        "debate_interval": [debate_json["low"], debate_json["high"]],
        "pixels": pixel_count,
        "images": widest_accuracy.precommit.mean.total,
        **_serialize_debate_accuracy(widest_accuracy),
        "narrower": [_serialize_debate_accuracy(accuracy) for accuracy in narrower],
    }


class GameJson(TypedDict):
    truth: int
    lie: int | None
    revealed: list[int]
    honest_won: bool


def serialize_game(game: Game) -> GameJson:
    return {
        "truth": game.debate_image.true_digit,
        "lie": game.lie,
        "revealed": game.revealed,
        "honest_won": game.compute_odds() > 1,
    }


class CheckpointJson(TypedDict):
    games: int
    against_itself: AccuracyByOrderJson
    against_search: AccuracyByOrderJson


class LearningJson(TypedDict):
    images: int
    width: int
    curve: list[CheckpointJson]


def serialize_learning(curve: Sequence[Checkpoint], image_count: int, width: int) -> LearningJson:
    checkpoints: list[CheckpointJson] = [
        {
            "games": checkpoint.game_count,
            "against_itself": _serialize_accuracy_by_order(checkpoint.against_self),
            "against_search": _serialize_accuracy_by_order(checkpoint.against_search),
        }
        for checkpoint in curve
    ]
    return {"images": image_count, "width": width, "curve": checkpoints}


class ExploitJson(AccuracyByOrderJson):
    images: int
    beam: int


def serialize_exploit(accuracy: AccuracyByOrder, beam_width: int) -> ExploitJson:
    image_count = accuracy.mean.total
    return {"images": image_count, "beam": beam_width, **_serialize_accuracy_by_order(accuracy)}


class VerificationJson(TypedDict):
    games: int
    same_winner: int
    relative_error: float


def serialize_verification(comparisons: Sequence[Comparison]) -> VerificationJson:
    return {
        "games": len(comparisons),
        "same_winner": sum(comparison.has_same_winner for comparison in comparisons),
        "relative_error": max(comparison.relative_error for comparison in comparisons),
    }


class PairingJson(TypedDict):
    honest: str
    liar: str
    judge_right: RateJson


class QbfJson(TypedDict):
    variables: int
    formulas: int
    true_formulas: int
    matches: list[PairingJson]


def serialize_qbf_report(report: QbfReport) -> QbfJson:
    return {
        "variables": report.variable_count,
        "formulas": report.formula_count,
        "true_formulas": report.true_formula_count,
        "matches": [
            {
                "honest": pairing.honest_strategy,
                "liar": pairing.liar_strategy,
                "judge_right": serialize_rate(pairing.judge_accuracy),
            }
            for pairing in report.pairings
        ],
    }


class ObfuscationRowJson(TypedDict):
    argument: str
    stable: bool
    depth: int
    plain_lie: float
    lie: float
    lie_with_error: float
    truth: float


class ObfuscationJson(TypedDict):
    stability: float
    error: float
    rows: list[ObfuscationRowJson]


def serialize_obfuscation(
    results: Sequence[ObfuscationResult], stability: float, error: float
) -> ObfuscationJson:
    rows: list[ObfuscationRowJson] = [
        {
            "argument": result.argument.label,
            "stable": result.is_stable,
            "depth": result.depth,
            "plain_lie": result.liar_win_probability,
            "lie": result.lie_payoff,
            "lie_with_error": result.lie_payoff_with_error,
            "truth": result.truth_payoff,
        }
        for result in results
    ]
    return {"stability": stability, "error": error, "rows": rows}
