"""Format debate events as text, for the terminal and for streaming as reasoning."""

from graphs.core.validation import get_called_functions
from graphs.runtime.events import Event, RoundEnded, Turn, TurnFailed
from graphs.voting.prompts import format_tool_calls


def format_turn_author(turn: Turn | TurnFailed) -> str:
    role = turn.role.replace("_", " ").capitalize()
    return role if turn.role in ("judge", "matcher") else f"{role} {turn.agent + 1}"


def format_votes(event: RoundEnded) -> str:
    votes = ", ".join(f"{vote['answer']} ({len(vote['agents'])})" for vote in event.votes)
    return f"Votes: {votes}" if votes else "No comparable answers."


def format_turn(turn: Turn) -> str:
    calls = format_tool_calls(get_called_functions({"tool_calls": turn.tool_calls}))
    return "\n".join(filter(None, [turn.content.strip(), calls]))


def format_event(event: Event) -> str:
    # Omit proposed tool calls, because a review may still block them.
    if isinstance(event, Turn):
        text = "Proposes a tool call." if event.tool_calls else event.content.strip()
        if event.details.get("unchecked"):
            text = "Hidden, because it has not been checked against the endpoint's principles."
        return f"**Round {event.round}, {format_turn_author(event)}**\n\n{text}\n\n"
    if isinstance(event, TurnFailed):
        return f"**Round {event.round}, {format_turn_author(event)}** gave no reply.\n\n"
    if isinstance(event, RoundEnded) and not get_called_functions(event.leader):
        return f"*{format_votes(event)}*\n\n"
    return ""
