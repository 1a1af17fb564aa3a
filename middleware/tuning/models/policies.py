"""The configurations that can be simulated from one response per model."""

from collections.abc import Iterator, Sequence
from enum import Enum
from itertools import combinations
from typing import NamedTuple

from graphs.core.models import Json

# The number of policies grows with the fourth power of the number of combined samples.
_MAX_COMBINED_SAMPLES = 7
# Ties are the slowest case of a simulation, so a vote that must break them has fewer choices.
_MAX_FINAL_VOTE_SAMPLES = 5


class Rule(Enum):
    """When a stage stops sampling, and when a cascade accepts its answer."""

    SINGLE = "single"
    # All agents run at once. An early stage must be unanimous.
    VOTE = "vote"
    # All three agents run at once, and two must agree.
    MAJORITY = "majority"
    # The same, but the third agent runs only if the first two differ.
    SEQUENTIAL_MAJORITY = "sequential majority"
    # Agents run until an answer is two votes ahead.
    LEAD_OF_TWO = "lead of 2"


# The settings of each rule, without its agents.
RULE_SETTINGS: dict[Rule, Json] = {
    Rule.SINGLE: {"protocol": "panel", "rounds": 1},
    Rule.VOTE: {"protocol": "panel", "rounds": 1},
    Rule.MAJORITY: {"protocol": "panel", "rounds": 1, "min_agreement": 0.6},
    Rule.SEQUENTIAL_MAJORITY: {"protocol": "adaptive", "rounds": 1, "min_agreement": 0.6},
    Rule.LEAD_OF_TWO: {"protocol": "adaptive", "rounds": 1},
}


class Stage(NamedTuple):
    rule: Rule
    # Each agent's model index. A repeated index is another sample of the same model.
    models: tuple[int, ...]


# One stage, or the stages of a cascade. The last stage is always `SINGLE` or `VOTE`.
Policy = tuple[Stage, ...]
# A model index, and the index of one of its samples.
SampleId = tuple[int, int]


def get_sample_ids(stage: Stage) -> list[SampleId]:
    return [(model, stage.models[:agent].count(model)) for agent, model in enumerate(stage.models)]


def build_single_policy(model: int) -> Policy:
    return (Stage(Rule.SINGLE, (model,)),)


def build_policies(
    costs: Sequence[float], cheap_models: Sequence[int], reference: int
) -> list[Policy]:
    """Return each model alone, votes of `cheap_models`, and cascades that start with them.

    `costs` has each model's cost. `cheap_models` has a model index for each sample, best first.
    """
    singles = [build_single_policy(model) for model in range(len(costs))]
    return [*singles, *_iter_combined_policies(costs, cheap_models, reference)]


def _iter_combined_policies(
    costs: Sequence[float], cheap_models: Sequence[int], reference: int
) -> Iterator[Policy]:
    def combine_models(size: int, limit: int = _MAX_COMBINED_SAMPLES) -> list[tuple[int, ...]]:
        models = sorted(cheap_models[:limit], key=lambda model: (costs[model], model))
        return list(dict.fromkeys(combinations(models, size)))

    last_stage = Stage(Rule.SINGLE, (reference,))
    pairs, triples = combine_models(2), combine_models(3)
    for size in (3, 5):
        for models in combine_models(size, _MAX_FINAL_VOTE_SAMPLES):
            yield (Stage(Rule.VOTE, models),)
    for models in (*pairs, *triples):
        yield Stage(Rule.VOTE, models), last_stage
    for models in triples:
        yield Stage(Rule.MAJORITY, models), last_stage
        yield Stage(Rule.SEQUENTIAL_MAJORITY, models), last_stage
        if models[2] not in models[:2]:
            yield Stage(Rule.VOTE, models[:2]), Stage(Rule.SINGLE, models[2:])
    # A lead of 2 needs an even number of samples, unless some have no answer.
    for models in (*combine_models(4), *combine_models(6)):
        yield Stage(Rule.LEAD_OF_TWO, models), last_stage
    for first_pair, second_pair in combinations(pairs, 2):
        # At temperature 0, a model in two stages would repeat its response.
        if set(first_pair).isdisjoint(second_pair):
            yield Stage(Rule.VOTE, first_pair), Stage(Rule.VOTE, second_pair), last_stage


def rank_models(costs: Sequence[float], correct_counts: Sequence[int]) -> list[int]:
    """Order model indexes by how many other models are both cheaper and more accurate."""

    def get_rank(model: int) -> tuple[int, float]:
        dominating_count = sum(
            cost < costs[model] and correct_count > correct_counts[model]
            for cost, correct_count in zip(costs, correct_counts, strict=True)
        )
        return dominating_count, costs[model]

    return sorted(range(len(costs)), key=get_rank)


def format_policy(policy: Policy, model_names: Sequence[str]) -> str:
    def format_stage(stage: Stage) -> str:
        names = [model_names[model] for model in stage.models]
        joined_names = ", ".join(names)
        if stage.rule is Rule.SINGLE:
            return joined_names if len(policy) > 1 else f"{joined_names} alone"
        if stage == policy[-1]:
            return f"vote of {joined_names}"
        return {
            Rule.VOTE: f"{', '.join(names[:-1])} and {names[-1]} agree",
            Rule.MAJORITY: f"2 of {joined_names} agree (concurrent)",
            Rule.SEQUENTIAL_MAJORITY: f"2 of {joined_names} agree",
            Rule.LEAD_OF_TWO: f"lead of 2 in {joined_names}",
        }[stage.rule]

    return ", else ".join(map(format_stage, policy))
