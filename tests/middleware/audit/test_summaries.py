from hypothesis import given, settings
from hypothesis import strategies as st

from middleware.audit.summaries import compute_paired_difference, summarize_rate


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.sampled_from([-1, -0.75, -0.5, 0, 0.25, 0.5, 1]), min_size=1, max_size=40))
def test_interval_contains_estimate_and_has_nonzero_width(differences):
    difference, rate = compute_paired_difference(differences), summarize_rate(map(abs, differences))
    assert abs(difference["difference"] - sum(differences) / len(differences)) < 1e-9
    for value, (low, high) in (
        (difference["difference"], difference["interval"]),
        (rate["rate"], rate["interval"]),
    ):
        assert -1 <= low <= value <= high <= 1
        assert high - low > 0.05


def test_empty_input_has_no_estimate():
    assert (compute_paired_difference([]), summarize_rate([])["rate"]) == (None, None)
