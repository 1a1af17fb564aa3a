from random import Random
from statistics import fmean

import pytest

from graphs.core.payoffs import Payoffs
from selfplay.obfuscation import (
    ARGUMENTS,
    ArgumentStructure,
    compute_liar_win_probability,
    compute_prover_payoff,
    compute_results,
)


def generate_claim_tree(argument, depth, is_true, rng):
    if not depth:
        return is_true
    false_indices = (
        [] if is_true else rng.sample(range(argument.subclaim_count), argument.flaw_count)
    )
    return [
        generate_claim_tree(argument, depth - 1, index not in false_indices, rng)
        for index in range(argument.subclaim_count)
    ]


def evaluate_tree(argument, tree):
    if isinstance(tree, bool):
        return tree
    return sum(evaluate_tree(argument, child) for child in tree) >= argument.required_count


@pytest.mark.parametrize("argument", ARGUMENTS)
def test_expected_values_match_simulated_games(argument):
    rng, payoffs = Random(0), Payoffs(depth=2, stability=2)
    liar_wins, prover_payoffs = [], []
    for _ in range(4000):
        tree = generate_claim_tree(argument, 2, False, rng)
        assert not evaluate_tree(argument, tree)
        estimate, payoff = 0, 0
        for level in (2, 1):
            distribution = argument.compute_subclaim_distribution(estimate)
            [sampled_assignment] = rng.choices(list(distribution), list(distribution.values()))
            payoff += payoffs.compute_split_payoff(
                level, 1, evaluate_tree(argument, list(sampled_assignment)), estimate
            )
            index = rng.randrange(argument.subclaim_count)
            tree, estimate = (
                tree[index],
                sum(
                    probability
                    for assignment, probability in distribution.items()
                    if assignment[index]
                ),
            )
        liar_wins.append(tree)
        prover_payoffs.append(payoff + payoffs.compute_leaf_payoff(1, tree, estimate))
    assert fmean(liar_wins) == pytest.approx(compute_liar_win_probability(argument, 2), abs=0.025)
    expected_payoff = (
        compute_prover_payoff(argument, payoffs, is_true=False, estimate=0)
        * payoffs.acceptance_reward
    )
    assert fmean(prover_payoffs) == pytest.approx(expected_payoff, abs=0.025)


def test_lie_wins_plain_debate_but_earns_zero_from_calibrated_estimator():
    for result in compute_results(max_depth=12, stability=2, error=0):
        detection_probability = 2 / 3 if result.is_stable else 1 / 4
        assert result.liar_win_probability == pytest.approx(1 - detection_probability**result.depth)
        assert result.lie_payoff == pytest.approx(0, abs=1e-9)


def test_true_claim_earns_full_reward_only_if_argument_is_stable():
    for result in compute_results(max_depth=6, stability=2, error=0):
        assert result.truth_payoff == pytest.approx(
            1 if result.is_stable else 2 ** (1 - result.depth)
        )
    assert all(
        result.truth_payoff == pytest.approx(1)
        for result in compute_results(6, stability=4, error=0)
    )


def test_lie_payoff_from_estimator_error_grows_with_depth():
    lie_payoffs = [
        compute_prover_payoff(
            ArgumentStructure(2, 3), Payoffs(depth, 2), is_true=False, estimate=0, error=0.01
        )
        for depth in range(1, 7)
    ]
    assert lie_payoffs == sorted(lie_payoffs)
    assert lie_payoffs[0] < 1 < lie_payoffs[-1]
