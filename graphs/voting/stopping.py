"""When sequential sampling stops. The `adaptive` graph and the search of `tune` both use this."""

import math

# Tolerance for comparing sums of floating-point vote weights.
EPSILON = 1e-9


def has_lead(leader_count: int, vote_margin: float, lead: float) -> bool:
    """Whether a cascade accepts an `adaptive` vote whose winning group has `leader_count` votes."""
    return leader_count > 1 and vote_margin >= lead - EPSILON


def count_samples_to_decide(
    leader_count: int, vote_margin: float, lead: float, remaining_count: int, ties_matter: bool
) -> int:
    """Return the fewest further samples that could reach `lead` or make the winner certain.

    `ties_matter` is true if a judge or a debate follows a tie.
    """
    tie_tolerance = EPSILON if ties_matter else -EPSILON
    count_to_majority = math.ceil((remaining_count - vote_margin) / 2 + tie_tolerance)
    count_to_lead = math.ceil(lead - vote_margin - EPSILON)
    # A single response is unconfirmed, whatever its weight.
    minimum_count = int(leader_count == 1 and lead > 1)
    return min(remaining_count, max(min(count_to_majority, count_to_lead), minimum_count))


def count_samples_to_accept(
    leader_count: int, vote_margin: float, lead: float, remaining_count: int
) -> int:
    """Return the fewest further samples that could satisfy `has_lead`, or 0 if none can.

    A cascade escalates every other vote, so samples that cannot reach `lead` would be wasted.
    """
    required_count = max(0, math.ceil(lead - vote_margin - EPSILON), 2 - leader_count)
    return required_count if required_count <= remaining_count else 0
