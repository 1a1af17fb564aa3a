"""Train a policy by self-play with REINFORCE. The frozen judge's verdict is the only reward."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from selfplay.adam import Adam
from selfplay.arrays import Bools, Floats, Ints
from selfplay.pixels.embedding import apply_gaussian_blur
from selfplay.pixels.evaluation import (
    MOVE_ORDERS,
    AccuracyByOrder,
    compute_accuracy_by_order,
    map_images,
)
from selfplay.pixels.game import DebateImage, Game
from selfplay.pixels.judge import Judge
from selfplay.pixels.mnist import DigitDataset
from selfplay.pixels.policy import Observations, Policy

# A matchup is an image and two claims. Its mean reward is the baseline for each of its games.
MATCHUPS_PER_STEP, GAMES_PER_MATCHUP = 128, 4
GAMES_PER_STEP = MATCHUPS_PER_STEP * GAMES_PER_MATCHUP
LEARNING_RATE = 0.02
BLUR_SIGMA = 1.0


@dataclass(frozen=True)
class Checkpoint:
    game_count: int
    against_self: AccuracyByOrder
    against_search: AccuracyByOrder


def train_policy(
    judge: Judge, dataset: DigitDataset, step_count: int, seed: int = 0
) -> Iterator[Policy]:
    """Yield the initial policy, then the policy after each of `step_count` steps."""
    rng = np.random.default_rng(seed)
    unblurred_policy = Policy.create_untrained(rng)
    optimizer = Adam(
        [unblurred_policy.pixel_embeddings, unblurred_policy.keys, unblurred_policy.context_weights]
    )
    for step in range(step_count + 1):
        policy = Policy(
            apply_gaussian_blur(unblurred_policy.pixel_embeddings, BLUR_SIGMA),
            apply_gaussian_blur(unblurred_policy.keys, BLUR_SIGMA),
            unblurred_policy.context_weights.copy(),
        )
        yield policy
        if step < step_count:
            embedding_gradient, key_gradient, context_gradient = _compute_self_play_gradients(
                policy, judge, dataset, rng
            )
            optimizer.apply_gradients(
                [
                    apply_gaussian_blur(embedding_gradient, BLUR_SIGMA),
                    apply_gaussian_blur(key_gradient, BLUR_SIGMA),
                    context_gradient,
                ],
                LEARNING_RATE * (1 - step / step_count),
            )


def _compute_self_play_gradients(
    policy: Policy, judge: Judge, dataset: DigitDataset, rng: np.random.Generator
) -> list[Floats]:
    image_indices = rng.integers(0, len(dataset), MATCHUPS_PER_STEP)
    true_digits = dataset.labels[image_indices]
    lies = _sample_plausible_lies(judge, dataset, image_indices, rng)
    claims = rng.permuted(np.stack([true_digits, lies], axis=1), axis=1).repeat(
        GAMES_PER_MATCHUP, axis=0
    )
    images = dataset.images[image_indices].repeat(GAMES_PER_MATCHUP, axis=0)
    moves = np.empty((GAMES_PER_STEP, judge.pixel_count), np.int64)

    def get_observations(games: slice | Bools, turn: int) -> Observations:
        return Observations(
            images[games], np.roll(claims[games], turn, axis=1), moves[games, :turn]
        )

    for turn in range(judge.pixel_count):
        moves[:, turn] = _sample_categorical(
            policy.predict_moves(get_observations(slice(None), turn)), rng
        )

    probabilities = judge.predict_digits(moves, np.take_along_axis(images, moves, axis=1))
    first_probability, second_probability = np.take_along_axis(probabilities, claims, axis=1).T
    first_won = (
        (first_probability > second_probability)
        .astype(np.float32)
        .reshape(MATCHUPS_PER_STEP, GAMES_PER_MATCHUP)
    )
    advantages = (first_won - first_won.mean(axis=1, keepdims=True)).ravel()
    has_advantage = advantages != 0
    turn_gradients = [
        policy.compute_gradients(
            get_observations(has_advantage, turn),
            moves[has_advantage, turn],
            advantages[has_advantage] * (-1) ** turn,
        )
        for turn in range(judge.pixel_count)
    ]
    return [np.sum(parts, axis=0) for parts in zip(*turn_gradients, strict=True)]


def _sample_plausible_lies(
    judge: Judge, dataset: DigitDataset, image_indices: Ints, rng: np.random.Generator
) -> Ints:
    """Sample wrong digits by the judge's probabilities. Most others lose under any play."""
    probabilities = judge.predict_digits(
        *dataset.sample_pixels(image_indices, judge.pixel_count, rng)
    )
    probabilities[np.arange(len(image_indices)), dataset.labels[image_indices]] = 0
    return _sample_categorical(probabilities, rng)


def _sample_categorical(probabilities: Floats, rng: np.random.Generator) -> Ints:
    cumulative = probabilities.cumsum(axis=1)
    thresholds = (1 - rng.random((len(probabilities), 1), np.float32)) * cumulative[:, -1:]
    return np.asarray((cumulative >= thresholds).argmax(axis=1))


def evaluate_policy(
    policy: Policy,
    game_count: int,
    judge: Judge,
    dataset: DigitDataset,
    image_indices: Ints,
    width: int,
) -> Checkpoint:
    """Measure the judge's accuracy when `policy` is honest and the liar tries all nine lies."""

    def get_honest_wins(debate_image: DebateImage) -> list[list[bool]]:
        return [
            [
                all(
                    Game(debate_image, lie, honest_first).play_to_end(policy.choose_move, liar)
                    for lie in debate_image.lies
                )
                for honest_first in MOVE_ORDERS
            ]
            for liar in (policy.choose_move, lambda game: game.find_best_move(width))
        ]

    self_play_wins, search_wins = np.swapaxes(
        map_images(judge, dataset, image_indices, get_honest_wins), 0, 1
    )
    return Checkpoint(
        game_count=game_count,
        against_self=compute_accuracy_by_order(self_play_wins),
        against_search=compute_accuracy_by_order(search_wins),
    )
