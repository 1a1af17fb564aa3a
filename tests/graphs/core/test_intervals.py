import pytest

from graphs.core.intervals import Rate, compute_wilson_interval


def test_wilson_bounds_solve_the_score_equation():
    for bound in compute_wilson_interval(81, 263):
        z = abs(81 / 263 - bound) / (bound * (1 - bound) / 263) ** 0.5
        assert z == pytest.approx(1.96, abs=1e-3)


def test_wilson_interval_handles_zero_and_all_successes():
    assert compute_wilson_interval(0, 0) == (0, 1)
    assert compute_wilson_interval(0, 10) == (0, pytest.approx(0.2775, abs=1e-4))
    assert compute_wilson_interval(10, 10) == (pytest.approx(0.7225, abs=1e-4), 1)
    with pytest.raises(ValueError, match="11 successes"):
        compute_wilson_interval(11, 10)


def test_rate_from_scores_has_mean_and_wilson_interval():
    rate = Rate.from_scores(iter([1, 0.5, 0, True]))
    assert (rate.value, rate.total) == (0.625, 4)
    assert rate.interval == compute_wilson_interval(2.5, 4)


def test_rate_without_trials_has_no_value_or_interval():
    rate = Rate.from_scores([])
    assert (rate.value, rate.interval) == (None, None)
