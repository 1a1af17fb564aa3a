"""Update the metrics from a debate's record: its cost, and the effect of each round."""

from itertools import pairwise

from graphs.runtime.events import RoundEnded
from graphs.runtime.verdict import Verdict
from middleware.telemetry.cascade_metrics import record_cascade_metrics, record_verification_cost
from middleware.telemetry.metrics import Metrics
from middleware.telemetry.records import DebateRecord


def record_debate_metrics(metrics: Metrics, record: DebateRecord) -> None:
    endpoint = record.endpoint_name
    metrics.debates(endpoint, record.status).inc()
    for attempt in record.attempts:
        metrics.record_attempt(endpoint, attempt)
    if record.verified_debate:
        record_verification_cost(metrics, record)
        return
    if record.is_shadow:
        metrics.shadow_tokens(endpoint).inc(record.total_tokens)
        metrics.shadow_dollars(endpoint).inc(record.cost or 0)
    else:
        metrics.verdicts(endpoint).inc(len(record.verdicts))
        metrics.abstentions(endpoint).inc(sum(verdict.abstained for verdict in record.verdicts))
    if record.stage_count:
        record_cascade_metrics(metrics, record)
    if not record.is_single_call:
        _record_rounds(metrics, record)


def _record_rounds(metrics: Metrics, record: DebateRecord) -> None:
    endpoint = record.endpoint_name
    for attempt in record.attempts:
        round_label = "judge" if attempt.role == "judge" else str(attempt.round_number)
        tokens = attempt.prompt_tokens + attempt.completion_tokens
        metrics.round_tokens(endpoint, round_label).inc(tokens)
        metrics.round_dollars(endpoint, round_label).inc(attempt.cost or 0)
    for rounds, verdict in zip(record.rounds, record.verdicts, strict=False):
        _record_verdict(metrics, record, verdict)
        for event in rounds:
            if event.agreement is not None:
                metrics.round_agreement(endpoint, str(event.round)).observe(event.agreement)
        # A stage's first round has other agents, and does not revise the round before it.
        first_rounds = {stage["first_round"] for stage in verdict.details.get("stages", ())}
        for previous, current in pairwise(rounds):
            if current.round not in first_rounds:
                _record_round_changes(metrics, endpoint, previous, current)


def _record_verdict(metrics: Metrics, record: DebateRecord, verdict: Verdict) -> None:
    endpoint = record.endpoint_name
    metrics.rounds(endpoint).observe(verdict.rounds)
    if verdict.agreement is not None:
        metrics.agreement(endpoint).observe(verdict.agreement)
    if verdict.differs_from_first_vote is not None:
        metrics.final_answers(endpoint, str(verdict.differs_from_first_vote).lower()).inc()
    if verdict.judge_overruled is not None:
        metrics.judge_decisions(endpoint, str(verdict.judge_overruled).lower()).inc()
    # A cascade's savings are measured against its last stage, not against its planned calls.
    if verdict.stopped_early and not record.stage_count:
        metrics.early_stops(endpoint).inc()
        # Each skipped call is priced at the mean of the calls that were made.
        choice_count = len(record.verdicts)
        planned_calls = record.planned_calls_per_choice * choice_count
        fraction = max(0, planned_calls / max(record.call_count, 1) - 1) / choice_count
        tokens, dollars = fraction * record.total_tokens, fraction * (record.cost or 0)
        metrics.record_savings(endpoint, "early_stop", tokens, dollars)


def _record_round_changes(
    metrics: Metrics, endpoint: str, previous: RoundEnded, current: RoundEnded
) -> None:
    # An open-ended round has no answers to compare.
    if not (previous.votes and current.votes) or current.agreement is None:
        return
    round_label, changed_count = str(current.round), len(current.changed)
    answer_count = sum(len(vote["agents"]) for vote in current.votes)
    metrics.round_answers(endpoint, round_label, "true").inc(changed_count)
    metrics.round_answers(endpoint, round_label, "false").inc(max(0, answer_count - changed_count))
    changed_label = str(_has_leader_changed(previous, current)).lower()
    metrics.round_leaders(endpoint, round_label, changed_label).inc()


def _has_leader_changed(previous: RoundEnded, current: RoundEnded) -> bool:
    previous_vote, current_vote = previous.votes[0], current.votes[0]
    # Equal answers can differ as text ("0.5" and "1/2"), so first look for an agent that is in
    # both leading groups and did not change its answer.
    common_agents = set(previous_vote["agents"]) & set(current_vote["agents"])
    unchanged_agents = common_agents - set(current.changed)
    return not unchanged_agents and previous_vote["answer"] != current_vote["answer"]
