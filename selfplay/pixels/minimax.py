"""A reference four-pixel minimax without pruning, caching or move ordering."""

from dataclasses import dataclass

import numpy as np

from selfplay.pixels.evaluation import MOVE_ORDERS
from selfplay.pixels.game import DebateImage, Game


@dataclass(frozen=True)
class Comparison:
    has_same_winner: bool
    relative_error: float


def compare_with_brute_force(debate_image: DebateImage) -> list[Comparison]:
    """Compare the search with brute force in both move orders, for the most plausible lie."""
    lie = debate_image.lies[0]
    games = [Game(debate_image, lie, honest_first) for honest_first in MOVE_ORDERS]
    return [
        Comparison(
            has_same_winner=game.is_honest_win() == (odds > 1),
            relative_error=abs(game.compute_value() / odds - 1),
        )
        for game, odds in zip(games, solve_by_brute_force(debate_image, lie), strict=True)
    ]


def solve_by_brute_force(debate_image: DebateImage, lie: int) -> tuple[float, float]:
    """Return the final odds with the honest player first, and with the liar first."""
    nonzero_count = len(debate_image.positions)
    honest_first_values, liar_first_values = [], []
    for first_move in range(nonzero_count):
        remaining_factors = np.delete(debate_image.factors, first_move, axis=0)
        weights = []
        for digit in (debate_image.true_digit, lie):
            factors = remaining_factors[:, digit]
            three_move_weights = (
                debate_image.judge.prior[digit]
                * debate_image.factors[first_move, digit]
                * factors[:, None]
                * factors
            )
            weights.append(three_move_weights.reshape(-1, factors.shape[1]) @ factors.T)
        odds = np.divide(*weights).reshape(nonzero_count - 1, nonzero_count - 1, nonzero_count - 1)
        # A pixel revealed twice becomes NaN, which fmin and fmax ignore.
        diagonal = np.arange(nonzero_count - 1)
        odds[diagonal, diagonal, :] = np.nan
        odds[diagonal, :, diagonal] = np.nan
        odds[:, diagonal, diagonal] = np.nan
        honest_first_values.append(np.fmax.reduce(np.fmin.reduce(odds, axis=2), axis=1).min())
        liar_first_values.append(np.fmin.reduce(np.fmax.reduce(odds, axis=2), axis=1).max())
    return float(max(honest_first_values)), float(min(liar_first_values))
