import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphs.core.payoffs import Payoffs, choose_bet_direction

probabilities = st.floats(0, 1)
deterministic = settings(derandomize=True, deadline=None, max_examples=60)


def test_level_weights_increase_toward_the_leaf():
    payoffs = Payoffs(depth=2, stability=2)
    assert (
        payoffs.compute_opening_payoff(True, True)
        == payoffs.compute_opening_payoff(False, False)
        == 1 / 8
    )
    assert payoffs.compute_opening_payoff(True, False) == 0
    assert payoffs.compute_split_payoff(2, 1, True, 0.25) == 0.75 / 4
    assert payoffs.compute_split_payoff(1, -1, True, 0.25) == -0.75 / 2
    assert payoffs.compute_leaf_payoff(-1, False, 0.25) == 0.25


@deterministic
@given(probabilities, probabilities, st.sampled_from([1, -1]))
def test_probability_outcome_gives_expected_payoff(probability_true, estimate, direction):
    payoffs = Payoffs(depth=1, stability=3)
    payoff_if_true, payoff_if_false = (
        payoffs.compute_split_payoff(1, direction, bit, estimate) for bit in (True, False)
    )
    expected = probability_true * payoff_if_true + (1 - probability_true) * payoff_if_false
    assert payoffs.compute_split_payoff(1, direction, probability_true, estimate) == pytest.approx(
        expected
    )


@deterministic
@given(probabilities, probabilities, probabilities)
def test_true_stable_claim_earns_acceptance_reward_for_any_estimates(root, left, right):
    payoffs = Payoffs(depth=1, stability=2)  # A conjunction of two claims is 2-stable.
    conjunction = left * right
    total = (
        payoffs.compute_opening_payoff(True, root)
        + payoffs.compute_split_payoff(
            1, choose_bet_direction(conjunction, root), conjunction, root
        )
        + payoffs.compute_leaf_payoff(1, True, min(left, right))
    )
    assert total >= payoffs.acceptance_reward - 1e-12


@pytest.mark.parametrize(
    "invalid_call",
    [
        lambda: Payoffs(-1, 2),
        lambda: Payoffs(1, 0.5),
        lambda: Payoffs(1, float("nan")),
        lambda: Payoffs(1, 2).compute_split_payoff(2, 1, 1, 0.5),
        lambda: Payoffs(1, 2).compute_leaf_payoff(0, 1, 0.5),
        lambda: Payoffs(1, 2).compute_leaf_payoff(1, 1, float("nan")),
        lambda: Payoffs(1, 2).compute_opening_payoff(True, 1.5),
    ],
)
def test_out_of_range_arguments_raise_value_error(invalid_call):
    with pytest.raises(ValueError, match="must be"):
        invalid_call()
