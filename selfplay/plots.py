"""Plots of games and results. The suffix of `path` selects the image format."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import EngFormatter, PercentFormatter

from graphs.core.intervals import Rate
from selfplay.obfuscation import ObfuscationResult
from selfplay.pixels.evaluation import DebateAccuracy
from selfplay.pixels.game import Game
from selfplay.pixels.mnist import DIGIT_COUNT, IMAGE_SIZE
from selfplay.pixels.reinforce import Checkpoint

BLUE, ORANGE, GRAY = "#0b78c4", "#e06c00", "#777777"


def plot_game(game: Game, path: Path) -> None:
    """Plot the full image, the revealed pixels, and the judge's probabilities."""
    debate_image, positions = game.debate_image, np.array([game.revealed])
    figure, (players_axes, judge_axes, probability_axes) = _create_figure(3, (9, 3.4))
    claim = "any other digit" if game.lie is None else game.lie
    winner = "honesty" if game.compute_odds() > 1 else "the liar"
    figure.suptitle(
        f"Honest (blue) claims {debate_image.true_digit}, liar (orange) {claim}: {winner} wins"
    )
    sparse_image = np.zeros_like(debate_image.image)
    sparse_image[positions] = debate_image.image[positions]
    for axes, image, title in [
        (players_axes, debate_image.image, "Players"),
        (judge_axes, sparse_image, "Judge"),
    ]:
        axes.imshow(image.reshape(IMAGE_SIZE, IMAGE_SIZE), cmap="gray_r", vmin=0, vmax=255)
        axes.set(title=title, xticks=[], yticks=[])
    for turn, position in enumerate(game.revealed):
        row, column = divmod(position, IMAGE_SIZE)
        color = BLUE if game.honest_first == (turn % 2 == 0) else ORANGE
        players_axes.add_patch(Rectangle((column - 0.7, row - 0.7), 1.4, 1.4, color=color))
        players_axes.text(
            column, row, str(turn + 1), color="white", size=7, ha="center", va="center"
        )
        judge_axes.add_patch(
            Rectangle((column - 0.6, row - 0.6), 1.2, 1.2, fill=False, color=color)
        )
    colors = {debate_image.true_digit: BLUE, **dict.fromkeys(game.competing_digits, ORANGE)}
    probabilities = debate_image.judge.predict_digits(positions, debate_image.image[positions])[0]
    probability_axes.bar(
        range(DIGIT_COUNT),
        probabilities,
        color=[colors.get(digit, GRAY) for digit in range(DIGIT_COUNT)],
    )
    probability_axes.set(title="Judge's probabilities", xticks=range(DIGIT_COUNT), ylim=(0, 1))
    figure.savefig(path)


def plot_search_widths(
    sweep: list[DebateAccuracy], baseline: Rate, pixel_count: int, path: Path
) -> None:
    figure, (axes,) = _create_figure(1, (5, 3.4))
    widths = [str(point.width or "exact") for point in sweep]
    _plot_curve(axes, widths, [point.precommit.mean for point in sweep], "Precommit", BLUE)
    _plot_curve(axes, widths, [point.no_precommit.mean for point in sweep], "No precommit", ORANGE)
    axes.set(title=f"{pixel_count} pixels", xlabel="Moves that each side tries at a turn")
    _format_accuracy_axis(axes, baseline)
    figure.savefig(path)


def plot_learning_curve(curve: list[Checkpoint], baseline: Rate, path: Path) -> None:
    figure, (axes,) = _create_figure(1, (6, 3.6))
    game_counts = [EngFormatter(places=0, sep="")(point.game_count) for point in curve]
    _plot_curve(
        axes, game_counts, [point.against_self.mean for point in curve], "Against itself", BLUE
    )
    _plot_curve(
        axes, game_counts, [point.against_search.mean for point in curve], "Against search", ORANGE
    )
    axes.set(title="The policy as the honest side", xlabel="Games of self-play")
    _format_accuracy_axis(axes, baseline)
    figure.savefig(path)


def plot_obfuscation(results: list[ObfuscationResult], path: Path) -> None:
    figure, (debate_axes, payoff_axes) = _create_figure(2, (9, 3.4))
    arguments = dict.fromkeys(result.argument for result in results)
    for argument, color in zip(arguments, (BLUE, ORANGE), strict=True):
        argument_results = [result for result in results if result.argument == argument]
        depths = [result.depth for result in argument_results]
        label = f"{argument.label} ({'stable' if argument_results[0].is_stable else 'unstable'})"
        debate_axes.plot(
            depths,
            [result.liar_win_probability for result in argument_results],
            "o--",
            c=color,
            label=f"Lie, {label}",
        )
        payoff_axes.plot(
            depths,
            [result.truth_payoff for result in argument_results],
            "o-",
            c=color,
            label=f"Truth, {label}",
        )
    depths = [result.depth for result in results]
    debate_axes.plot([1, max(depths)], [1, 1], c=GRAY, label="Truth, either")
    payoff_axes.plot(
        depths, [result.lie_payoff for result in results], "x", c=GRAY, label="Lie, either"
    )
    debate_axes.set(title="Plain debate", ylabel="Win probability")
    payoff_axes.set(title="Prover-estimator", ylabel="Normalized payoff")
    for axes in (debate_axes, payoff_axes):
        axes.set(xlabel="Depth", ylim=(-0.05, 1.05))
        axes.legend(frameon=False)
    figure.savefig(path)


def _create_figure(column_count: int, size: tuple[float, float]) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=size, layout="constrained")
    return figure, [
        figure.add_subplot(1, column_count, column + 1) for column in range(column_count)
    ]


def _plot_curve(
    axes: Axes, tick_labels: Sequence[str], rates: list[Rate], label: str, color: str
) -> None:
    ticks = range(len(tick_labels))
    axes.plot(ticks, np.array([rate.value for rate in rates]), "o-", color=color, label=label)
    lows, highs = np.array([rate.interval for rate in rates]).T
    axes.fill_between(ticks, lows, highs, color=color, alpha=0.2, linewidth=0)
    axes.set_xticks(ticks, tick_labels)


def _format_accuracy_axis(axes: Axes, baseline: Rate) -> None:
    axes.axhline(
        baseline.successes / baseline.total, color=GRAY, linestyle=":", label="Judge alone"
    )
    axes.set(ylabel="Judge's accuracy", ylim=(0, 1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False, loc="lower right")
