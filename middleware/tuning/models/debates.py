"""The few variants of a search over models that need calls beyond the samples."""

from collections.abc import Sequence

from graphs.core.model_spec import ModelSpec
from middleware.evaluation.variants import Variant
from middleware.tuning.models.policies import Rule, Stage
from middleware.tuning.models.pool import ModelPool

_DEFAULT_ROUNDS = 2


def build_debate_variants(
    pool: ModelPool,
    models: Sequence[int],
    reference: int,
    max_rounds: int | None,
    judge_spec: ModelSpec | None,
) -> dict[Variant, str]:
    """Return panels of `models` that revise or call a judge only on a split vote, with labels."""
    panel = pool.build_stage_entry(Stage(Rule.VOTE, tuple(models)))
    last_stage = pool.build_stage_entry(Stage(Rule.SINGLE, (reference,)))
    rounds = max_rounds or _DEFAULT_ROUNDS
    # Each key is a format string for the agents, the reference and the judge.
    stages_by_name = {}
    if rounds > 1:
        revising_panel = {**panel, "rounds": rounds, "stop_on_agreement": True}
        stages_by_name["debate of {0}"] = [revising_panel]
        stages_by_name["debate of {0}, else {1}"] = [revising_panel, last_stage]
    if judge_spec:
        judge = {**judge_spec.model_dump(exclude_defaults=True), "when": "disagreement"}
        stages_by_name["{0}, judge {2}"] = [{**panel, "judge": judge}]

    def format_name(template: str, names: Sequence[str]) -> str:
        judge_name = judge_spec.model if judge_spec else None
        if judge_spec in pool.model_specs:
            judge_name = names[pool.model_specs.index(judge_spec)]
        agent_names = ", ".join(names[model] for model in models)
        return template.format(agent_names, names[reference], judge_name)

    return {
        pool.build_variant(format_name(template, pool.names), stages): format_name(
            template, pool.letters
        )
        for template, stages in stages_by_name.items()
    }
