"""Run the agents of a round concurrently, and continue without failed or slow ones."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from graphs.core.models import ModelError
from graphs.runtime.context import Context
from graphs.runtime.events import TurnFailed
from graphs.voting.candidates import Candidate
from graphs.voting.settings import VotingSettings

# Multiplies the straggler timeout until a majority has responded.
_NO_MAJORITY_FACTOR = 3


async def run_round(
    context: Context[VotingSettings],
    round_number: int,
    agents: Sequence[int],
    run_agent: Callable[[int], Awaitable[Candidate]],
    expected_seconds: float | None = None,
) -> list[Candidate]:
    """Return the candidates that arrived, in the order of `agents`. Raise if none did.

    `expected_seconds` is the duration of earlier calls. Pass it only if the round is optional,
    because it starts the straggler timeout before any agent has responded.
    """
    loop = asyncio.get_running_loop()
    start_time = loop.time()
    candidates: dict[int, Candidate] = {}
    errors: dict[int, ModelError] = {}

    def shorten_timeout(typical_seconds: float, factor: int) -> None:
        seconds = factor * max(context.settings.straggler_seconds, 2 * typical_seconds)
        deadline = loop.time() + seconds
        straggler_timeout.reschedule(min(deadline, straggler_timeout.when() or deadline))

    async def collect_response(agent: int) -> None:
        try:
            candidates[agent] = await run_agent(agent)
        except ModelError as error:
            errors[agent] = error
        usable_count = sum(candidate.counts_toward_quorum for candidate in candidates.values())
        is_half_done = 2 * (len(candidates) + len(errors)) >= len(agents)
        if usable_count and is_half_done and not straggler_timeout.expired():
            has_majority = 2 * usable_count > len(agents)
            shorten_timeout(loop.time() - start_time, 1 if has_majority else _NO_MAJORITY_FACTOR)

    try:
        async with asyncio.timeout(None) as straggler_timeout, asyncio.TaskGroup() as task_group:
            if expected_seconds is not None:
                shorten_timeout(expected_seconds, _NO_MAJORITY_FACTOR)
            for agent in agents:
                task_group.create_task(collect_response(agent))
    except TimeoutError:
        pass  # The stragglers are reported below.

    for agent in agents:
        if agent not in candidates:
            reason = get_failure_reason(errors[agent]) if agent in errors else "too slow"
            context.emit(TurnFailed(round_number, "agent", agent, reason))
    if not candidates:
        raise errors.get(agents[0]) or ModelError(504, "No agent responded before the timeout.")
    return [candidates[agent] for agent in agents if agent in candidates]


def get_failure_reason(error: ModelError) -> str:
    """Return only the error code, because a backend's message may quote the prompt."""
    return error.code or f"status {error.status}"
