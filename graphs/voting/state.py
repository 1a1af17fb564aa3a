"""The graph state that voting protocols share."""

from graphs.runtime.state import DebateState
from graphs.voting.tally import Tally


class VotingState(DebateState, total=False):
    # One tally for each completed round.
    tallies: list[Tally]
    degraded: bool
    # The last round had too few usable responses, so no further round is run.
    round_failed: bool
