"""The models of a search, and the endpoint settings that combine them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Self

from graphs.core.model_spec import DEFAULT_MODEL_SPEC, ModelSpec
from graphs.core.models import Json
from graphs.protocols.cascade import CascadeSettings
from graphs.runtime.settings import ProtocolSettings
from graphs.voting.settings import VotingSettings
from middleware.errors import ProxyError
from middleware.evaluation.variants import Variant
from middleware.settings.endpoint import Endpoint
from middleware.settings.schema import Settings
from middleware.tuning.models.policies import RULE_SETTINGS, Policy, Rule, Stage, format_policy

_MAX_MODELS = len(ascii_uppercase)
_REVIEW_ROLES = ("defender", "challenger", "judge")


@dataclass(frozen=True, slots=True)
class ModelPool:
    # The configured endpoint. Derived settings keep its limits, cache and review.
    current: Variant
    model_specs: list[ModelSpec]
    # For each model, the number of independent responses to an example.
    sample_counts: list[int]
    # An index of `model_specs`. If None, the most accurate model is the reference.
    reference: int | None

    @classmethod
    def from_names(
        cls, settings: Settings, current: Variant, names: Sequence[str], reference_name: str | None
    ) -> Self:
        """Without `names`, use the endpoint's agents. Its strongest model is always included."""
        stages = get_stage_settings(current)
        if not all(stage.is_single_call or stage.is_voting for stage in stages):
            raise ProxyError(
                f"--models and --reference need a direct or voting endpoint, or a cascade of "
                f"those. Score {current.endpoint_name!r} with `eval`."
            )
        agent_specs = [spec for stage in stages for spec in _get_agent_specs(stage) if spec.model]
        last_stage = stages[-1]
        final_specs = _get_agent_specs(last_stage) if last_stage.is_single_call else []
        if isinstance(last_stage, VotingSettings) and last_stage.judge:
            final_specs = [fill_model_spec(last_stage.resolve_judge(), last_stage)]
        final_specs = [spec for spec in final_specs if spec.model]

        def parse_name(name: str) -> ModelSpec:
            return parse_model_name(name, settings, current, [*agent_specs, *final_specs])

        model_specs = list(map(parse_name, names)) or agent_specs
        reference_spec = parse_name(reference_name) if reference_name else None
        for spec in filter(None, [*final_specs, reference_spec]):
            if spec not in model_specs:
                model_specs = [*model_specs, spec]
        distinct_specs = [
            spec for index, spec in enumerate(model_specs) if spec not in model_specs[:index]
        ]
        if not 2 <= len(distinct_specs) <= _MAX_MODELS:
            raise ProxyError(f"The search needs 2 to {_MAX_MODELS} models. List them in --models.")
        sample_counts = [model_specs.count(spec) for spec in distinct_specs]
        reference = distinct_specs.index(reference_spec) if reference_spec else None
        return cls(current, distinct_specs, sample_counts, reference)

    @property
    def names(self) -> list[str]:
        """A distinct name for each model."""
        counts = Counter(spec.model for spec in self.model_specs)
        return [
            f"{spec.model} ({letter})" if counts[spec.model] > 1 else str(spec.model)
            for spec, letter in zip(self.model_specs, self.letters, strict=True)
        ]

    @property
    def letters(self) -> list[str]:
        return list(ascii_uppercase[: len(self.model_specs)])

    def build_stage_entry(self, stage: Stage) -> Json:
        agents = [self.serialize_model(model) for model in stage.models]
        if stage.rule is Rule.SINGLE and agents[0].keys() <= {"model", "upstream"}:
            return {"protocol": "direct", **agents[0]}
        return {**RULE_SETTINGS[stage.rule], "agents": agents}

    def serialize_model(self, model: int) -> Json:
        return self.model_specs[model].model_dump(mode="json", exclude_defaults=True)

    def build_policy_variant(self, policy: Policy) -> Variant:
        stage_entries = list(map(self.build_stage_entry, policy))
        return self.build_variant(format_policy(policy, self.names), stage_entries)

    def build_sampling_variant(self, model: int) -> Variant:
        """Return a variant whose only calls are the samples of `model`."""
        sample_count = self.sample_counts[model]
        stage = Stage(Rule.VOTE if sample_count > 1 else Rule.SINGLE, (model,) * sample_count)
        return self.build_variant(self.names[model], [self.build_stage_entry(stage)], False)

    def build_variant(
        self, name: str, stage_entries: Sequence[Json], keeps_review: bool = True
    ) -> Variant:
        current_entry, debate = self.current.settings, self.current.endpoint.debate
        inherited_keys = Endpoint.model_fields.keys() - {"protocol"}
        entry = stage_entries[0]
        if len(stage_entries) > 1:
            entry = {"protocol": "cascade", "stages": list(stage_entries)}
            inherited_keys |= {"verification_rate", "verification_tokens_per_day"}
        entry = entry | {
            key: value for key, value in current_entry.items() if key in inherited_keys
        }
        if debate.review and keeps_review:
            # A role without a model would otherwise move to one of the cheap models.
            role_specs = {
                role: fill_model_spec(
                    debate.resolve_model_spec(getattr(debate.review, role)), debate
                )
                for role in _REVIEW_ROLES
            }
            entry["review"] = debate.review.model_copy(update=role_specs)
        return Variant(name, self.current.endpoint_name, Endpoint.model_validate(entry))

    def find_current_policy(self) -> Policy | None:
        """Return the policy that equals the configured endpoint, if it can be simulated."""
        stage_settings, stages = get_stage_settings(self.current), []
        for settings in stage_settings:
            specs = _get_agent_specs(settings)
            if not all(spec in self.model_specs for spec in specs):
                return None
            models = tuple(map(self.model_specs.index, specs))
            rules: list[Rule] = [Rule.VOTE if len(models) > 1 else Rule.SINGLE]
            if settings is not stage_settings[-1]:
                rules = [rule for rule in Rule if rule is not Rule.SINGLE and len(models) > 1]
            candidates = (Stage(rule, models) for rule in rules)
            stage = next(
                (stage for stage in candidates if self._equals_stage(settings, stage)), None
            )
            if stage is None:
                return None
            stages.append(stage)
        counts = Counter(model for stage in stages for model in stage.models)
        has_samples = all(count <= self.sample_counts[model] for model, count in counts.items())
        is_disjoint = sum(len(set(stage.models)) for stage in stages) == len(counts)
        return tuple(stages) if has_samples and is_disjoint else None

    def _equals_stage(self, settings: ProtocolSettings, stage: Stage) -> bool:
        stage_settings = Endpoint.model_validate(self.build_stage_entry(stage)).debate
        # `_get_agent_specs` accounts for the first four keys, and the others change no vote.
        ignored_keys = {
            "agents",
            "model",
            "upstream",
            "temperature",
            "review",
            "prompts",
            "calibration",
        }
        return type(settings) is type(stage_settings) and settings.model_dump(
            exclude=ignored_keys
        ) == stage_settings.model_dump(exclude=ignored_keys)


def parse_model_name(
    name: str, settings: Settings, current: Variant, configured_specs: Sequence[ModelSpec] = ()
) -> ModelSpec:
    """Parse `MODEL` or `MODEL@UPSTREAM`. One of `configured_specs` keeps its parameters."""
    model, _, upstream_name = name.rpartition("@")
    if not model or upstream_name not in settings.upstreams:
        model, upstream_name = name, ""
    for spec in configured_specs:
        if spec.model == model and upstream_name in ("", spec.upstream):
            return spec
    spec = ModelSpec(model=model, upstream=upstream_name or current.endpoint.debate.upstream)
    upstream = settings.upstreams.get(spec.upstream or next(iter(settings.upstreams), ""))
    if upstream and upstream.model not in (None, model):
        raise ProxyError(
            f"The upstream of {model!r} sends every call to {upstream.model!r}. "
            f"Select another as {model}@UPSTREAM."
        )
    return spec


def get_stage_settings(variant: Variant) -> list[ProtocolSettings]:
    debate = variant.endpoint.debate
    if isinstance(debate, CascadeSettings):
        return [stage.settings for stage in debate.stages]
    return [debate]


def has_default_models(variant: Variant) -> bool:
    """Return whether `variant` can run a request that names no model."""
    stages = get_stage_settings(variant)
    return all(spec.model for stage in stages for spec in _get_agent_specs(stage))


def _get_agent_specs(settings: ProtocolSettings) -> list[ModelSpec]:
    return [
        fill_model_spec(spec, settings) for spec in settings.agent_specs or [DEFAULT_MODEL_SPEC]
    ]


def fill_model_spec(spec: ModelSpec, settings: ProtocolSettings) -> ModelSpec:
    """Apply the defaults of `settings`, so that `spec` means the same in any other endpoint."""
    temperature = spec.temperature
    is_agent = isinstance(settings, VotingSettings) and spec in settings.agents
    if is_agent and temperature is None and "temperature" not in spec.params:
        temperature = vars(settings)["temperature"]
    return ModelSpec(
        model=spec.model or settings.model,
        upstream=spec.upstream or settings.upstream,
        temperature=temperature,
        params=spec.params,
    )
