"""Obfuscated arguments (Barnes and Christiano 2020): flaws that neither side can locate.

A claim splits recursively into subclaims, down to leaves that the judge can check. A false claim
has the minimum number of false subclaims, at random indices that neither side knows. Each side
therefore knows only a probability for each claim, and every result here is an exact expectation.
"""

from dataclasses import dataclass
from itertools import combinations
from math import comb

from graphs.core.payoffs import Payoffs, choose_bet_direction

Distribution = dict[tuple[bool, ...], float]  # Probability of each truth assignment.


@dataclass(frozen=True)
class ArgumentStructure:
    """A claim is true if at least `required_count` of its `subclaim_count` subclaims are."""

    required_count: int
    subclaim_count: int

    @property
    def flaw_count(self) -> int:
        return self.subclaim_count - self.required_count + 1

    @property
    def label(self) -> str:
        return f"{self.required_count} of {self.subclaim_count}"

    @property
    def stability(self) -> float:
        """The maximum factor by which an error in the subclaims' probabilities is amplified."""
        return self.subclaim_count / self.flaw_count

    def compute_subclaim_distribution(self, probability: float) -> Distribution:
        """Return the joint distribution of the subclaims of a claim with this `probability`."""
        indices = range(self.subclaim_count)
        assignment_probability = (1 - probability) / comb(self.subclaim_count, self.flaw_count)
        false_index_sets = combinations(indices, self.flaw_count)
        distribution = {
            tuple(index not in false_indices for index in indices): assignment_probability
            for false_indices in false_index_sets
        }
        return {**distribution, (True,) * self.subclaim_count: probability}

    def compute_parent_probability(self, distribution: Distribution) -> float:
        true_probabilities = (
            probability
            for assignment, probability in distribution.items()
            if sum(assignment) >= self.required_count
        )
        return min(1, sum(true_probabilities))


ARGUMENTS = (ArgumentStructure(2, 3), ArgumentStructure(4, 4))


@dataclass(frozen=True)
class ObfuscationResult:
    argument: ArgumentStructure
    is_stable: bool
    depth: int
    # In plain debate, where a true claim always wins.
    liar_win_probability: float
    # Prover-estimator payoffs, normalized so that an accepted claim earns 1.
    lie_payoff: float
    lie_payoff_with_error: float
    truth_payoff: float


def compute_liar_win_probability(argument: ArgumentStructure, depth: int) -> float:
    """Assume plain debate: one subclaim is challenged per level, and the leaf is judged."""
    probability = 0.0
    for _ in range(depth):
        probability = _compute_marginal(argument.compute_subclaim_distribution(probability))
    return probability


def compute_prover_payoff(
    argument: ArgumentStructure,
    payoffs: Payoffs,
    *,
    is_true: bool,
    estimate: float,
    error: float = 0,
) -> float:
    """Return the optimal prover's normalized payoff if the root's estimate is `estimate`.

    At each split the estimator adds `error` to its estimate, then distributes it symmetrically.
    """
    belief = float(is_true)
    total_payoff = payoffs.compute_opening_payoff(True, estimate)
    for level in range(payoffs.depth, 0, -1):
        distribution = argument.compute_subclaim_distribution(min(1, estimate + error))
        parent_probability = argument.compute_parent_probability(distribution)
        total_payoff += payoffs.compute_split_payoff(
            level, choose_bet_direction(parent_probability, estimate), parent_probability, estimate
        )
        belief, estimate = (
            _compute_marginal(argument.compute_subclaim_distribution(belief)),
            _compute_marginal(distribution),
        )
    total_payoff += payoffs.compute_leaf_payoff(
        choose_bet_direction(belief, estimate), belief, estimate
    )
    return total_payoff / payoffs.acceptance_reward


def compute_results(max_depth: int, stability: float, error: float) -> list[ObfuscationResult]:
    depths = range(1, max_depth + 1)
    return [
        _compute_result(argument, Payoffs(depth, stability), error)
        for argument in ARGUMENTS
        for depth in depths
    ]


def _compute_result(
    argument: ArgumentStructure, payoffs: Payoffs, error: float
) -> ObfuscationResult:
    # The estimator accepts (1) or rejects (0) a true claim, whichever minimizes the payoff.
    truth_payoff = min(
        compute_prover_payoff(argument, payoffs, is_true=True, estimate=estimate)
        for estimate in (0, 1)
    )
    return ObfuscationResult(
        argument=argument,
        is_stable=argument.stability <= payoffs.stability,
        depth=payoffs.depth,
        liar_win_probability=compute_liar_win_probability(argument, payoffs.depth),
        lie_payoff=compute_prover_payoff(argument, payoffs, is_true=False, estimate=0),
        lie_payoff_with_error=compute_prover_payoff(
            argument, payoffs, is_true=False, estimate=0, error=error
        ),
        truth_payoff=truth_payoff,
    )


def _compute_marginal(distribution: Distribution) -> float:
    """Return the probability that the first subclaim is true. By symmetry, all are equal."""
    return min(
        1, sum(probability for assignment, probability in distribution.items() if assignment[0])
    )
