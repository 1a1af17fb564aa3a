"""Paired comparison of two variants on the same examples."""

from dataclasses import dataclass
from math import inf, sqrt
from statistics import NormalDist
from typing import Self

from graphs.core.intervals import Z
from middleware.evaluation.summaries import Interval, PairedSummary

_BISECTION_STEPS = 50


@dataclass(frozen=True, slots=True)
class PairedComparison:
    """Of `total` examples, only the first variant solved `wins`, and only the second `losses`."""

    wins: float
    losses: float
    total: int

    @property
    def difference(self) -> float:
        return (self.wins - self.losses) / self.total if self.total else 0.0

    def compute_z_score(self, null_difference: float) -> float:
        """Return Tango's score statistic for the null hypothesis `difference == null_difference`.

        The variance is estimated under the null hypothesis, so it is positive even if the
        variants never disagree.
        """
        wins, losses, total = self.wins, self.losses, self.total
        excess = wins - losses - total * null_difference
        if not excess:
            return 0.0
        constant_term = null_difference * (1 - null_difference)
        linear_term = (2 * total - wins + losses) * null_difference - wins - losses
        root = sqrt(max(0.0, linear_term**2 + 8 * total * losses * constant_term))
        variance = (root - linear_term) / 2 + total * constant_term
        return excess / sqrt(variance) if variance > 0 else excess * inf

    def compute_interval(self, z: float = Z) -> Interval:
        """Return the differences that the score test does not reject at the critical value `z`."""
        return self._find_bound(-1.0, z), self._find_bound(1.0, z)

    def _find_bound(self, outer_bound: float, z: float) -> float:
        inner_bound = self.difference
        for _ in range(_BISECTION_STEPS):
            midpoint = (inner_bound + outer_bound) / 2
            if abs(self.compute_z_score(midpoint)) > z:
                outer_bound = midpoint
            else:
                inner_bound = midpoint
        return outer_bound

    def compute_sample_size(self, null_difference: float, z: float) -> float:
        """Return the `total` at which these rates put the interval above `null_difference`."""
        z_score = self.compute_z_score(null_difference)
        return self.total * (z / z_score) ** 2 if z_score > 0 else inf

    def to_json(self, z: float = Z) -> PairedSummary:
        return {
            "difference": self.difference,
            "interval": self.compute_interval(z),
            "wins": self.wins,
            "losses": self.losses,
        }


@dataclass(frozen=True, slots=True)
class CorrectnessVector:
    """One bit per labeled example, set if the variant's answer was correct."""

    bits: int
    total: int

    @classmethod
    def from_scores(cls, scores: list[bool]) -> Self:
        return cls(int("0" + "".join("01"[score] for score in scores), 2), len(scores))

    @property
    def correct_count(self) -> int:
        return self.bits.bit_count()

    def compare_with(self, other: "CorrectnessVector") -> PairedComparison:
        wins, losses = self.bits & ~other.bits, other.bits & ~self.bits
        return PairedComparison(wins.bit_count(), losses.bit_count(), self.total)


def compute_bonferroni_z(test_count: int) -> float:
    """Return the critical value for `test_count` one-sided tests at a 5% family-wise error rate.

    It is never less than that of a two-sided 95% interval.
    """
    return NormalDist().inv_cdf(1 - 0.05 / max(2, test_count))
