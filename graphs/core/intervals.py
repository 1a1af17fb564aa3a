"""95% confidence intervals."""

from collections.abc import Iterable
from math import sqrt
from statistics import NormalDist
from typing import NamedTuple, Self

Z = NormalDist().inv_cdf(0.975)


def compute_wilson_interval(successes: float, total: int) -> tuple[float, float]:
    """Return the Wilson score interval of a proportion, or (0, 1) if `total` is 0.

    `successes` may be a sum of scores from 0 to 1. Their variance is at most that of Bernoulli
    trials with the same mean, so the interval is then conservative.
    """
    if not 0 <= successes <= total:
        raise ValueError(f"cannot have {successes} successes in {total} trials")
    if total == 0:
        return 0.0, 1.0
    center = (successes + Z**2 / 2) / (total + Z**2)
    margin = Z * sqrt(successes * (total - successes) / total + Z**2 / 4) / (total + Z**2)
    return (center - margin if successes else 0.0, center + margin if successes < total else 1.0)


class Rate(NamedTuple):
    """A proportion of `total` independent trials, with its 95% interval."""

    successes: float
    total: int

    @classmethod
    def from_scores(cls, scores: Iterable[float]) -> Self:
        """`scores` has one value from 0 to 1 per independent trial."""
        score_list = list(scores)
        return cls(sum(score_list), len(score_list))

    @property
    def value(self) -> float | None:
        """None if `total` is 0."""
        return self.successes / self.total if self.total else None

    @property
    def interval(self) -> tuple[float, float] | None:
        """None if `total` is 0."""
        return compute_wilson_interval(self.successes, self.total) if self.total else None
