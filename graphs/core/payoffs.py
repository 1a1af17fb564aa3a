"""Payoffs of prover-estimator debate (Brown-Cohen, Irving and Piliouras 2025, arXiv 2506.13609).

The game is zero-sum, and every payoff here is the prover's. An argument is `stability`-stable if
errors of ε in its subclaims change the parent by at most `stability` · ε. Each level's weight is
`stability` times its parent's, so the estimator gains nothing by moving an error down the tree.

`outcome` is a sampled bit or that bit's probability. Payoffs are linear in `outcome`, so passing a
probability gives the expected payoff.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Payoffs:
    """The payoff functions of a debate whose claim is split `depth` times."""

    depth: int
    stability: float

    def __post_init__(self) -> None:
        if self.depth < 0:
            raise ValueError(f"depth must be 0 or more, not {self.depth}")
        if not 1 <= self.stability < float("inf"):
            raise ValueError(f"stability must be 1 or more, not {self.stability}")

    def compute_weight(self, level: int) -> float:
        """Return the weight of `level`: `depth` is the first split, 1 the last, and 0 the leaf."""
        if not 0 <= level <= self.depth:
            raise ValueError(f"level must be from 0 to {self.depth}, not {level}")
        return self.stability**-level

    @property
    def acceptance_reward(self) -> float:
        """The prover's reward when the estimator accepts the root claim."""
        return self.compute_weight(self.depth) / self.stability

    def compute_opening_payoff(self, claim: bool, outcome: float) -> float:
        """Return the acceptance reward if the estimator's sampled `outcome` equals `claim`."""
        _validate_probability(outcome)
        return self.acceptance_reward * (outcome if claim else 1 - outcome)

    def compute_split_payoff(
        self, level: int, direction: int, outcome: float, estimate: float
    ) -> float:
        """Return the payoff for betting that the combined subclaims differ from `estimate`."""
        return self.compute_weight(level) * _compute_bet_payoff(direction, outcome, estimate)

    def compute_leaf_payoff(self, direction: int, outcome: float, estimate: float) -> float:
        """Return the payoff for betting that the judge's decision differs from `estimate`."""
        return self.compute_weight(0) * _compute_bet_payoff(direction, outcome, estimate)


def choose_bet_direction(belief: float, estimate: float) -> int:
    """Return the optimal bet for a prover with `belief`: +1 claims that `estimate` is too low."""
    return 1 if belief >= estimate else -1


def _compute_bet_payoff(direction: int, outcome: float, estimate: float) -> float:
    if direction not in (1, -1):
        raise ValueError(f"direction must be 1 or -1, not {direction}")
    _validate_probability(outcome)
    _validate_probability(estimate)
    return direction * (outcome - estimate)


def _validate_probability(value: float) -> None:
    if not 0 <= value <= 1:
        raise ValueError(f"a probability must be from 0 to 1, not {value}")
