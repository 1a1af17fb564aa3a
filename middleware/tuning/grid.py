"""The variants that `tune` evaluates. Most need no new calls, being a prefix of a larger one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from graphs.core.model_spec import DEFAULT_MODEL_SPEC, ModelSpec
from middleware.errors import ProxyError
from middleware.evaluation.variants import Variant

_DEFAULT_PANEL_SIZES = (3, 5)
_DEFAULT_VOTE_SIZES = (3, 5, 7, 9)
_DEFAULT_MAX_ROUNDS = 3


@dataclass(frozen=True, slots=True)
class Grid:
    """A field that is None uses its default, extended to include the endpoint's value."""

    panel_sizes: Sequence[int] | None = None
    vote_sizes: Sequence[int] | None = None
    max_rounds: int | None = None
    includes_judge: bool = True
    judge_model: str | None = None

    def build_traced_variant(self, current: Variant) -> Variant:
        """Return the variant whose rounds are reported individually."""
        max_rounds = self._get_max_rounds(current)
        if not current.is_voting:
            return current.derive_variant(current.endpoint.protocol, rounds=max_rounds)
        sizes = self._get_panel_sizes(current)
        agent_count = len(current.agents) if len(current.agents) in sizes else sizes[0]
        return _derive_panel(current, agent_count, max_rounds, self._get_judge(current))

    def build_variants(self, current: Variant) -> list[Variant]:
        """Return the grid, followed by `current` if the grid does not contain it."""
        protocol = current.endpoint.protocol
        if current.is_voting:
            variants = [*self._iter_votes(current), *self._iter_debates(current)]
        elif "rounds" in current.endpoint.debate.tunable_fields:
            # A vote cannot replace an oversight protocol's judge, so only `rounds` varies.
            round_counts = range(1, self._get_max_rounds(current) + 1)
            variants = [current.derive_variant(protocol, rounds=rounds) for rounds in round_counts]
        else:
            raise ProxyError(f"{protocol} has no agents or rounds to tune: score it with `eval`.")
        return list(dict.fromkeys([*variants, current.derive_variant(protocol)]))

    def _iter_votes(self, current: Variant) -> Iterator[Variant]:
        sizes = sorted({*(self.vote_sizes or _DEFAULT_VOTE_SIZES), *self._get_panel_sizes(current)})
        yield from (current.derive_vote(size) for size in (1, *sizes))
        for size in sizes:
            if size > 2:
                yield current.derive_variant("adaptive", size, rounds=1, judge=None)

    def _iter_debates(self, current: Variant) -> Iterator[Variant]:
        judge, max_rounds = self._get_judge(current), self._get_max_rounds(current)
        for size in self._get_panel_sizes(current):
            for rounds in range(1, max_rounds + 1):
                if rounds > 1:
                    yield _derive_panel(current, size, rounds, None)
                    yield _derive_panel(current, size, rounds, None, stop_on_agreement=True)
                if judge:
                    yield _derive_panel(current, size, rounds, judge)
        max_vote_size = max(self.vote_sizes or _DEFAULT_VOTE_SIZES)
        if max_rounds > 1 and max_vote_size > 2:
            yield current.derive_variant("adaptive", max_vote_size, rounds=2, judge=None)
            if judge:
                yield current.derive_variant("adaptive", max_vote_size, rounds=2, judge=judge)

    def _get_panel_sizes(self, current: Variant) -> list[int]:
        size = len(current.agents)
        is_panel = not current.endpoint.debate.is_adaptive and current.is_debate and size > 1
        return sorted(
            set(self.panel_sizes or (*_DEFAULT_PANEL_SIZES, *([size] if is_panel else [])))
        )

    def _get_max_rounds(self, current: Variant) -> int:
        return self.max_rounds or max(_DEFAULT_MAX_ROUNDS, current.rounds)

    def _get_judge(self, current: Variant) -> ModelSpec | None:
        if not self.includes_judge:
            return None
        if self.judge_model:
            return ModelSpec(model=self.judge_model)
        return current.endpoint.debate.judge_spec or DEFAULT_MODEL_SPEC


def _derive_panel(
    current: Variant,
    agent_count: int,
    rounds: int,
    judge: ModelSpec | None,
    stop_on_agreement: bool = False,
) -> Variant:
    return current.derive_variant(
        "panel", agent_count, rounds=rounds, judge=judge, stop_on_agreement=stop_on_agreement
    )
