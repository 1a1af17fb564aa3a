"""A configuration to evaluate: an endpoint as configured, or one derived from it."""

from dataclasses import dataclass, field
from itertools import cycle, islice
from typing import Any

import yaml

from graphs.core.model_spec import DEFAULT_MODEL_SPEC, ModelSpec
from graphs.core.models import Json
from graphs.oversight.settings import JudgedDebateSettings
from graphs.registry import PROTOCOLS
from graphs.voting.settings import VotingSettings
from middleware.settings.endpoint import Endpoint, get_default_cache_mode


@dataclass(frozen=True)
class Variant:
    """Variants are equal if their protocol, debate and detector settings are; names are ignored."""

    name: str = field(compare=False)
    # The configured endpoint from which the variant is derived.
    endpoint_name: str = field(compare=False)
    endpoint: Endpoint = field(compare=False)
    _identity: str = field(init=False, repr=False)

    def __post_init__(self) -> None:
        identity = self.endpoint.model_dump_json(include={"protocol", "debate", "detector"})
        object.__setattr__(self, "_identity", identity)

    @property
    def agents(self) -> list[ModelSpec]:
        """The agents of a derived vote. Without `agents`: the endpoint's or a debater's model."""
        debate = self.endpoint.debate
        if agent_specs := debate.agent_specs:
            return agent_specs
        debaters = debate.get_debater_specs() if isinstance(debate, JudgedDebateSettings) else []
        model_specs = (
            spec for spec in (*debaters, *self.endpoint.iter_model_specs()) if spec.model
        )
        model_spec = DEFAULT_MODEL_SPEC if debate.model else next(model_specs, DEFAULT_MODEL_SPEC)
        return [
            ModelSpec.model_validate(model_spec.model_dump(include=set(ModelSpec.model_fields)))
        ]

    @property
    def rounds(self) -> int:
        return self.endpoint.debate.round_count

    @property
    def is_voting(self) -> bool:
        """True for `direct` and the voting protocols, which are interchangeable for an app."""
        return self.endpoint.debate.is_single_call or self.endpoint.debate.is_voting

    @property
    def is_debate(self) -> bool:
        return self.endpoint.debate.is_debate

    @property
    def has_human_judge(self) -> bool:
        return self.endpoint.debate.has_human_judge

    @property
    def settings(self) -> Json:
        """The endpoint's entry in a settings file."""
        endpoint, debate = self.endpoint, self.endpoint.debate
        debate_fields = debate.model_dump(mode="json", exclude_defaults=True)
        if isinstance(debate, VotingSettings):
            agents = [
                agent.model_dump(mode="json", exclude_defaults=True) for agent in debate.agents
            ]
            debate_fields["agents"] = agents if any(agents) else len(agents)
            if debate_fields.get("judge") == {}:
                debate_fields["judge"] = True
        if "rounds" in debate.tunable_fields:
            debate_fields["rounds"] = self.rounds
        endpoint_fields = endpoint.model_dump(
            mode="json", exclude={"debate", "cache"}, exclude_defaults=True
        )
        if endpoint.cache != get_default_cache_mode(debate):
            endpoint_fields["cache"] = endpoint.cache
        leading_fields: Json = {
            key: debate_fields[key] for key in ("model", "agents", "rounds") if key in debate_fields
        }
        return {"protocol": endpoint.protocol, **leading_fields, **debate_fields, **endpoint_fields}

    def to_yaml(self) -> str:
        text = yaml.safe_dump(
            {"endpoints": {self.endpoint_name: self.settings}}, sort_keys=False, allow_unicode=True
        )
        return text.replace("${", "$${")

    def derive_variant(
        self, protocol: str, agent_count: int | None = None, **changes: Any
    ) -> "Variant":
        """Apply `protocol` and `changes` to a copy, dropping keys that `protocol` lacks."""
        entry = {**self.settings, "protocol": protocol, **changes}
        if agent_count is not None:
            entry["agents"] = list(islice(cycle(self.agents), agent_count))
        valid_keys = PROTOCOLS[protocol].settings.model_fields.keys() | Endpoint.model_fields.keys()
        endpoint = Endpoint.model_validate(
            {key: value for key, value in entry.items() if key in valid_keys}
        )
        return Variant(endpoint.debate.format_name(protocol), self.endpoint_name, endpoint)

    def derive_vote(self, agent_count: int, **changes: Any) -> "Variant":
        """Return a one-round vote. Its sample i is the same call as agent i's first in a panel."""
        agent, debate = self.agents[0], self.endpoint.debate
        temperature = debate.temperature if isinstance(debate, VotingSettings) else None
        if (
            agent_count == 1
            and temperature is None
            and agent.temperature is None
            and not agent.params
        ):
            route = agent.model_dump(include={"model", "upstream"}, exclude_none=True)
            return self.derive_variant("direct", **route, **changes)
        return self.derive_variant(
            "panel", agent_count, rounds=1, judge=None, stop_on_agreement=False, **changes
        )
