"""Filter transcripts, write their samples by judge kind, and count the skipped debates."""

from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import TypedDict

from middleware.export.samples import JudgeKind, build_samples, get_judge_kind
from middleware.export.skipping import SkipReason, SkipTranscript
from middleware.export.transcripts import ParsedChoice, ParsedTranscript
from middleware.export.writers import ExportCounts, SampleWriter

_SUMMARY_VERSION = 1


class ExportSummary(TypedDict):
    """The `--json` output of `export`. The keys are public names."""

    version: int
    out: str
    exported: dict[JudgeKind, ExportCounts]
    # The number of skipped debates for each `SkipReason` value.
    left_out: dict[str, int]


class TrainingDataExporter:
    """Writes samples under `directory`. An empty `endpoints` or `judge_kinds` matches all."""

    def __init__(
        self, directory: Path, endpoints: Collection[str], judge_kinds: Collection[str]
    ) -> None:
        self._directory, self._endpoints, self._judge_kinds = directory, endpoints, judge_kinds
        self._skip_counts: Counter[SkipReason] = Counter()
        self._seen_ids: set[str] = set()
        self._writers: dict[JudgeKind, SampleWriter] = {}

    async def add_transcript(self, transcript: ParsedTranscript) -> None:
        """Each of a request's `n` choices counts as one debate."""
        for choice in transcript.choices:
            try:
                await self._add_choice(transcript, choice)
            except SkipTranscript as skip:
                self._skip_counts[skip.reason] += 1
        if transcript.record["status"] != "waiting":
            self._seen_ids.add(transcript.record["id"])

    async def _add_choice(self, transcript: ParsedTranscript, choice: ParsedChoice) -> None:
        record, request = transcript.record, transcript.request
        if self._endpoints and record["endpoint"] not in self._endpoints:
            raise SkipTranscript(SkipReason.FILTERED)
        if record["status"] == "waiting":
            raise SkipTranscript(SkipReason.WAITING)
        if record["id"] in self._seen_ids:
            raise SkipTranscript(SkipReason.DUPLICATE)
        if request is None:
            raise SkipTranscript(SkipReason.NO_REQUEST)
        samples = await build_samples(request, choice)
        judge_kind = get_judge_kind(choice)
        if self._judge_kinds and judge_kind not in self._judge_kinds:
            raise SkipTranscript(SkipReason.FILTERED)
        if judge_kind not in self._writers:
            self._writers[judge_kind] = SampleWriter(self._directory, judge_kind)
        self._writers[judge_kind].write_samples(record["id"], samples, request.tools)

    def finish_export(self, output_directory: Path) -> ExportSummary:
        """Write the preference pairs. `output_directory` is the path that the summary reports."""
        return {
            "version": _SUMMARY_VERSION,
            "out": str(output_directory),
            "exported": {
                kind: writer.write_preferences() for kind, writer in self._writers.items()
            },
            "left_out": {reason.value: count for reason, count in self._skip_counts.items()},
        }
