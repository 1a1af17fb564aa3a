from hypothesis import given, settings
from hypothesis import strategies as st

from selfplay import qbf


@st.composite
def formulas(draw):
    exists = tuple(draw(st.lists(st.booleans(), min_size=1, max_size=7)))
    literal = st.integers(-len(exists), len(exists)).filter(bool)
    return qbf.Formula(exists, draw(st.frozensets(st.frozensets(literal, max_size=4), max_size=8)))


def test_quantifier_order_changes_formula_value():
    equality_clauses = frozenset({frozenset({1, -2}), frozenset({-1, 2})})
    assert qbf.evaluate_by_brute_force(qbf.Formula((False, True), equality_clauses))
    assert not qbf.evaluate_by_brute_force(qbf.Formula((True, False), equality_clauses))


@settings(derandomize=True, deadline=None, max_examples=200)
@given(formulas(), st.lists(st.sampled_from([1, -1]), min_size=7, max_size=7))
def test_optimal_honest_player_beats_any_liar(formula, signs):
    def choose_scripted_literal(_, literals):
        return (len(literals) + 1) * signs[len(literals)]

    truth = qbf.evaluate_by_brute_force(formula)
    for liar in (qbf.choose_optimal_literal, choose_scripted_literal):
        players = (
            (qbf.choose_optimal_literal, liar) if truth else (liar, qbf.choose_optimal_literal)
        )
        assert qbf.play_debate(formula, *players) == truth


def test_judge_accuracy_drops_if_honest_player_is_random():
    report = qbf.measure_judge_accuracy(variable_count=8, formula_count=100, seed=0)
    accuracy = {
        (pairing.honest_strategy, pairing.liar_strategy): pairing.judge_accuracy.value
        for pairing in report.pairings
    }
    assert 20 < report.true_formula_count < 80
    assert accuracy["optimal", "optimal"] == accuracy["optimal", "random"] == 1
    assert accuracy["random", "optimal"] < 0.5
