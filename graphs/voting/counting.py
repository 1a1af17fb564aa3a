"""Count votes with the matcher and the aggregator that the settings select."""

from collections.abc import Sequence

from graphs.runtime.context import Context
from graphs.voting.candidates import Candidate
from graphs.voting.matcher import AnswerMatcher, RuleMatcher
from graphs.voting.model_matcher import ModelMatcher
from graphs.voting.settings import VotingSettings
from graphs.voting.tally import Tally


def create_matcher(
    context: Context[VotingSettings], round_number: int, previous_tallies: Sequence[Tally]
) -> AnswerMatcher:
    settings = context.settings
    if settings.matcher is None:
        return RuleMatcher()
    model_spec = settings.resolve_model_spec(settings.matcher)
    candidates = [candidate for tally in previous_tallies for candidate in tally.candidates]
    return ModelMatcher(context, model_spec, round_number, candidates)


async def count_votes(
    context: Context[VotingSettings],
    round_number: int,
    candidates: Sequence[Candidate],
    previous_tallies: Sequence[Tally] = (),
) -> Tally:
    matcher = create_matcher(context, round_number, previous_tallies)
    return await context.settings.create_aggregator().count_votes(candidates, matcher, context)
