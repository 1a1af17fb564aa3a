"""Prints status messages and a run's progress on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from middleware.cli.output.events import strip_control_characters
from middleware.evaluation.formatting import format_usage

if TYPE_CHECKING:
    # The game commands also show progress, and do not need the service.
    from middleware.evaluation.recording import CallRecorder

STDERR = Console(stderr=True, highlight=False, markup=False, emoji=False)

_LOG_INTERVAL_SECONDS = 30


def print_status(text: str) -> None:
    STDERR.print(strip_control_characters(text), soft_wrap=True)


class ProgressBars:
    """Shows a bar on a terminal, and periodic lines otherwise."""

    def __init__(self, recorder: "CallRecorder | None" = None, note: str = "") -> None:
        """The usage of `recorder`, or else `note`, follows the count."""
        self._recorder = recorder
        self._note = note
        self._last_log_time = time.monotonic()
        self._progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
            TextColumn("{task.fields[usage]}", markup=False),
            console=STDERR,
            transient=True,
            disable=not STDERR.is_terminal,
        )

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        if STDERR.is_terminal:
            self._progress.stop()
        if exception_type is not None and self._recorder and self._recorder.limiter.usage.calls:
            path = self._recorder.call_store.path
            print_status(f"Stopped after {self._format_usage()}, recorded in {path}.")

    def __call__(self, title: str, total: int) -> Callable[[], None]:
        for previous_task_id in self._progress.task_ids:
            self._progress.remove_task(previous_task_id)
        task_id = self._progress.add_task(title, total=total, usage="")
        completed_count = 0

        def advance_progress() -> None:
            nonlocal completed_count
            completed_count += 1
            if STDERR.is_terminal:
                self._progress.update(
                    task_id, completed=completed_count, usage=self._format_usage()
                )
            elif (
                completed_count == total
                or time.monotonic() - self._last_log_time > _LOG_INTERVAL_SECONDS
            ):
                self._last_log_time = time.monotonic()
                parts = (f"{title}: {completed_count}/{total}", self._format_usage())
                print_status(", ".join(filter(None, parts)))

        return advance_progress

    def _format_usage(self) -> str:
        if self._recorder is None:
            return self._note
        return format_usage(self._recorder.limiter.usage.to_json())


@contextmanager
def show_progress(title: str, total: int) -> Iterator[Callable[[], None]]:
    """Show one bar, and yield the function that advances it."""
    with ProgressBars() as progress_bars:
        yield progress_bars(title, total)
