from itertools import combinations
from random import Random

import pytest

from middleware.evaluation.statistics import CorrectnessVector
from middleware.tuning.models.confirmation import (
    ScoredSetting,
    confirm_cheapest,
    find_unconfirmed_candidate,
)

POPULATION_SIZE, SAMPLE_SIZE, RUN_COUNT = 6000, 300, 200


def generate_answers(random, error_rates):
    """Return each model's answer to one question. 0 is correct, and errors are correlated."""
    difficulty = 5 * random.betavariate(0.5, 2)
    return [random.randint(1, 3) * (random.random() < rate * difficulty) for rate in error_rates]


def score_settings(answers):
    """Score each cheap model, and votes and cascades of them, in order of cost."""
    *cheap_answers, reference_answer = answers
    triples = list(combinations(cheap_answers, 3))
    results = [*cheap_answers, *(a if a == b else c for a, b, c in triples)]
    results += [a if a in (b, c) else b if b == c else reference_answer for a, b, c in triples]
    results += [a if a == b else reference_answer for a, b in combinations(cheap_answers, 2)]
    results += [a if a == b == c else reference_answer for a, b, c in triples]
    return "".join("10"[bool(answer)] for answer in [*results, reference_answer])


def build_vectors(rows):
    columns = zip(*rows, strict=True)
    return [CorrectnessVector(int("".join(column), 2), len(rows)) for column in columns]


def make_settings(*vectors):
    return list(map(ScoredSetting, vectors))


@pytest.fixture(scope="module")
def population():
    random = Random(0)
    error_rates = [0.25] * 7 + [0.12]
    return [score_settings(generate_answers(random, error_rates)) for _ in range(POPULATION_SIZE)]


# Seven equal models give many settings of equal accuracy, so these margins lie just inside of
# whole families of settings.
@pytest.mark.parametrize("margin", [0.01, 0.02, 0.06, 0.12])
def test_confirmed_setting_breaks_margin_in_at_most_five_percent_of_runs(population, margin):
    *settings, reference = build_vectors(population)
    differences = [setting.compare_with(reference).difference for setting in settings]
    random, selected_differences = Random(1), []
    for _ in range(RUN_COUNT):
        *settings, reference = build_vectors(random.choices(population, k=SAMPLE_SIZE))
        if confirmation := confirm_cheapest(make_settings(*settings), reference, margin):
            selected_differences.append(differences[confirmation.index])
    assert sum(difference < -margin for difference in selected_differences) <= 0.05 * RUN_COUNT
    assert len(selected_differences) >= 0.5 * RUN_COUNT


def make_vector(wrong_indexes, total=SAMPLE_SIZE):
    return CorrectnessVector.from_scores([index not in wrong_indexes for index in range(total)])


def test_cheapest_equal_setting_is_confirmed():
    reference = make_vector(range(30))
    confirmation = confirm_cheapest(
        make_settings(make_vector(range(90)), reference, reference), reference, 0.03
    )
    assert (confirmation.index, confirmation.held_out.difference) == (1, 0)


def test_negative_margin_requires_gain():
    reference = make_vector(range(90))
    assert (
        confirm_cheapest(make_settings(reference, make_vector(range(30))), reference, -0.05).index
        == 1
    )


@pytest.mark.parametrize("total", [1, 40])
def test_small_sample_yields_only_unconfirmed_candidate(total):
    reference = make_vector((), total)
    assert confirm_cheapest(make_settings(reference), reference, 0.03) is None
    candidate = find_unconfirmed_candidate(make_settings(reference), reference, 0.03)
    assert candidate.index == 0
    assert 200 < total + candidate.additional_example_count < 300


def test_candidate_outside_margin_has_no_sample_size():
    settings = make_settings(make_vector(range(90)), make_vector(range(60)))
    candidate = find_unconfirmed_candidate(settings, make_vector(()), 0.03)
    assert (candidate.index, candidate.additional_example_count) == (1, None)
