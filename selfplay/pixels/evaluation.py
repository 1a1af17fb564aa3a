"""Measure the judge's accuracy with and without debate."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from graphs.core.intervals import Rate
from selfplay.arrays import Bools, Ints
from selfplay.pixels.game import EXACT_WIDTH, DebateImage, Game
from selfplay.pixels.judge import Judge
from selfplay.pixels.mnist import DigitDataset

T = TypeVar("T")
MOVE_ORDERS = (True, False)  # Honest first, then liar first.
SWEEP_WIDTHS = (1, 2, 4, 8, 16, 32)
SAMPLES_PER_IMAGE = 10


@dataclass(frozen=True)
class AccuracyByOrder:
    honest_first: Rate
    liar_first: Rate
    mean: Rate


@dataclass(frozen=True)
class DebateAccuracy:
    width: int | None  # None when the games were solved exactly.
    precommit: AccuracyByOrder
    no_precommit: AccuracyByOrder


def measure_baseline_accuracy(judge: Judge, dataset: DigitDataset, seed: int) -> Rate:
    """Measure accuracy without debate, on `SAMPLES_PER_IMAGE` random pixel sets per image."""
    rng, image_indices = np.random.default_rng(seed), np.arange(len(dataset))
    samples = (
        dataset.sample_pixels(image_indices, judge.pixel_count, rng)
        for _ in range(SAMPLES_PER_IMAGE)
    )
    is_correct = [
        judge.predict_digits(*sample).argmax(axis=1) == dataset.labels for sample in samples
    ]
    return Rate.from_scores(np.mean(is_correct, axis=0).tolist())


def measure_debate_accuracy(
    judge: Judge,
    dataset: DigitDataset,
    image_indices: Ints,
    width: int = EXACT_WIDTH,
    on_image: Callable[[], object] = lambda: None,
) -> DebateAccuracy:
    """Both sides search with `width`. The liar wins an image if any of its nine lies wins."""
    wins: Bools = np.array(
        map_images(
            judge,
            dataset,
            image_indices,
            lambda debate_image: _solve_image(debate_image, width),
            on_image,
        )
    )
    return DebateAccuracy(
        width=None if width >= EXACT_WIDTH else width,
        precommit=compute_accuracy_by_order(wins[:, :, 0]),
        no_precommit=compute_accuracy_by_order(wins[:, :, 1]),
    )


def compute_accuracy_by_order(wins: Bools) -> AccuracyByOrder:
    """`wins` has shape [image, move order]. Each image is one independent trial."""
    honest_first, liar_first = (Rate.from_scores(column.tolist()) for column in wins.T)
    return AccuracyByOrder(
        honest_first, liar_first, mean=Rate.from_scores(wins.mean(axis=1).tolist())
    )


def map_images(
    judge: Judge,
    dataset: DigitDataset,
    image_indices: Ints,
    function: Callable[[DebateImage], T],
    on_image: Callable[[], object] = lambda: None,
) -> list[T]:
    """Apply `function` to each image in a thread pool. The compiled search releases the GIL."""

    def process_image(image_index: int) -> T:
        result = function(
            DebateImage(judge, dataset.images[image_index], int(dataset.labels[image_index]))
        )
        on_image()
        return result

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(process_image, image_indices))


def _solve_image(debate_image: DebateImage, width: int) -> list[tuple[bool, bool]]:
    """Return, per move order, whether the honest player wins with and without precommitment."""
    wins = []
    for honest_first in MOVE_ORDERS:
        wins_without_precommit = Game(debate_image, None, honest_first).is_honest_win(width)
        # An exact win against all digits implies a win against each. A width-limited win does not.
        is_proven = wins_without_precommit and width >= EXACT_WIDTH
        wins_with_precommit = is_proven or all(
            Game(debate_image, lie, honest_first).is_honest_win(width) for lie in debate_image.lies
        )
        wins.append((wins_with_precommit, wins_without_precommit))
    return wins
