"""Print a running debate's events to standard error."""

import re
import time
from typing import Self

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from graphs.runtime.events import Event, RoundEnded, Turn, TurnFailed
from middleware.service.event_text import format_turn, format_turn_author, format_votes
from middleware.service.request import DebateRequest
from middleware.service.result import DebateResult

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def strip_control_characters(text: str) -> str:
    """Remove terminal control characters, except tab and newline, from model output."""
    return _CONTROL_CHARACTERS.sub("", text)


class EventPrinter:
    def __init__(self, debate_request: DebateRequest) -> None:
        self._console = Console(stderr=True, highlight=False)
        self._status = self._console.status(Text(f"Waiting for {debate_request.model_name}"))
        self._start_time = time.monotonic()
        self._round_number = 0

    def __enter__(self) -> Self:
        self._status.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._status.stop()

    def handle_event(self, event: Event) -> None:
        print_line = self._console.print
        if isinstance(event, Turn | TurnFailed) and event.round > self._round_number:
            self._round_number = event.round
            title = "Judge" if event.role == "judge" else f"Round {event.round}"
            stage = event.details.get("stage") if isinstance(event, Turn) else None
            self._console.rule(title if stage is None else f"{title} (stage {stage})")
        if isinstance(event, Turn):
            answer = f"  {strip_control_characters(event.answer)}" if event.answer else ""
            print_line(Text.assemble((format_turn_author(event), "bold cyan"), (answer, "bold")))
            print_line(
                Padding(
                    Text(strip_control_characters(format_turn(event))), (0, 0, 1, 2), expand=False
                )
            )
        elif isinstance(event, TurnFailed):
            print_line(
                Text(
                    f"{format_turn_author(event)} failed: {strip_control_characters(event.reason)}",
                    "yellow",
                )
            )
        elif isinstance(event, RoundEnded):
            print_line(Text(strip_control_characters(format_votes(event)), "green"))

    def print_summary(self, result: DebateResult) -> None:
        debate = result.debate
        summary_parts = [
            "from the cache" if debate["cached"] else f"{debate['calls']} calls",
            f"{result.usage['total_tokens']:,} tokens",
            f"{time.monotonic() - self._start_time:.1f} s",
        ]
        if debate["agreement"] is not None:
            summary_parts.append(f"agreement {debate['agreement']:.0%}")
        if debate["confidence"] is not None:
            # Capped, so that rounding never shows certainty.
            summary_parts.append(f"confidence {min(debate['confidence'], 0.99):.0%}")
        if debate["abstained"]:
            summary_parts.append("abstained")
        if debate["degraded"]:
            summary_parts.append("degraded")
        self._console.rule(f"Answer ({', '.join(summary_parts)})")
