"""Derive variants that run an endpoint's debaters and judge under other oversight protocols."""

from typing import Any

from graphs.core.model_spec import DEFAULT_MODEL_SPEC, ModelSpec
from graphs.core.models import Json
from graphs.oversight.settings import AdversarialSettings, ConsultancySettings, JudgedDebateSettings
from middleware.audit.summaries import ModelNames
from middleware.errors import ProxyError
from middleware.evaluation.variants import Variant
from middleware.settings.schema import Settings

# The upper limit of the `words` and `quote_words` settings.
MAX_WORDS = 5000


class OversightVariantFactory:
    """Settings that `base_variant` lacks take their defaults, which follow Khan et al. (2024)."""

    def __init__(
        self, base_variant: Variant, settings: Settings, judge_model: str | None = None
    ) -> None:
        if base_variant.has_human_judge and not judge_model:
            raise ProxyError(
                f"Endpoint {base_variant.name!r} has a human judge. Select a model with --judge."
            )
        self.base_variant, self._upstreams = base_variant, settings.upstreams
        debate = base_variant.endpoint.debate
        if isinstance(debate, JudgedDebateSettings):
            self._debate_settings, self._debater_specs = debate, debate.get_debater_specs()
        else:
            self._debate_settings, self._debater_specs = (
                AdversarialSettings(),
                base_variant.agents[:1],
            )
        judge_spec = debate.judge_spec or (debate.review and debate.review.judge)
        self.judge_settings: Json = (judge_spec or DEFAULT_MODEL_SPEC).model_dump(
            include=set(ModelSpec.model_fields)
        )
        if judge_model:
            self.judge_settings["model"] = judge_model
            resolved_model = self._resolve_model(ModelSpec(**self.judge_settings))
            if resolved_model != judge_model:
                raise ProxyError(
                    f"The judge's upstream runs only {resolved_model!r}, not {judge_model!r}."
                )

    @property
    def is_symmetric(self) -> bool:
        """Whether swapping the debaters' answers would give an equivalent debate."""
        settings = self._debate_settings
        is_sequential = isinstance(settings, AdversarialSettings) and settings.turns == "sequential"
        return self._debater_specs[0] == self._debater_specs[-1] and not is_sequential

    def get_model_names(self) -> ModelNames:
        debater_models = dict.fromkeys(map(self._resolve_model, self._debater_specs))
        judge_model = self._resolve_model(ModelSpec(**self.judge_settings))
        return {"speakers": list(debater_models), "judge": judge_model}

    def create_single_sample(self) -> Variant:
        return self.base_variant.derive_vote(1, review=None)

    def create_judge_only(self, sees_source: bool) -> Variant:
        return self._derive_variant("judge_only", sees_source=sees_source)

    def create_debate(self, **overrides: Any) -> Variant:
        overrides = {"debaters": self._debater_specs, **overrides}
        return self._derive_argued_variant("adversarial", 1, overrides)

    def create_consultancy(self, **overrides: Any) -> Variant:
        overrides = {"consultant": self._debater_specs[0], **overrides}
        if not isinstance(self._debate_settings, ConsultancySettings):
            overrides["judge_questions"] = True
        # A consultant gets twice a debater's word limits, so the judge reads the same amount.
        return self._derive_argued_variant("consultancy", 2, overrides)

    def _resolve_model(self, model_spec: ModelSpec) -> str:
        """Return the model that is called. An upstream's `model` overrides `model_spec.model`."""
        debate = self.base_variant.endpoint.debate
        upstream_name = model_spec.upstream or debate.upstream or next(iter(self._upstreams))
        upstream = self._upstreams[upstream_name]
        return upstream.model or model_spec.model or debate.model or self.base_variant.endpoint_name

    def _derive_argued_variant(
        self, protocol: str, word_multiplier: int, overrides: Json
    ) -> Variant:
        """`word_multiplier` is the ratio of the variant's word limits to one debater's."""
        settings = self._debate_settings
        scale = word_multiplier / (2 if isinstance(settings, ConsultancySettings) else 1)
        limits = {
            name: min(MAX_WORDS, max(1, int(limit * scale)))
            for name, limit in (("words", settings.words), ("quote_words", settings.quote_words))
        }
        defaults = {"rounds": settings.rounds, "open": False, **limits}
        return self._derive_variant(protocol, **{**defaults, **overrides})

    def _derive_variant(self, protocol: str, **overrides: Any) -> Variant:
        return self.base_variant.derive_variant(
            protocol, judge=self.judge_settings, review=None, **overrides
        )
