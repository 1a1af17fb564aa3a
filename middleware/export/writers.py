"""Write reward records and preference pairs in TRL's conversational formats."""

import hashlib
import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from statistics import fmean
from tempfile import mkdtemp
from typing import BinaryIO, TypedDict

import orjson

from graphs.core.models import Json
from middleware.errors import ProxyError
from middleware.export.samples import JudgeKind, Sample, SampleKind

_FORMAT_VERSION = 1


class _CommonColumns(TypedDict):
    version: int
    judged_by: JudgeKind
    kind: SampleKind
    prompt: list[Json]
    # JSON text, because `datasets` cannot load a column whose rows have different schemas.
    tools: str


class RewardRow(_CommonColumns):
    """A line of `rewards.jsonl`."""

    completion: list[Json]
    label: bool
    reward: float
    debate: str


class PreferenceRow(_CommonColumns):
    """A line of `preferences.jsonl`."""

    chosen: list[Json]
    rejected: list[Json]
    score_chosen: float
    score_rejected: float
    debate_chosen: str
    debate_rejected: str


class ExportCounts(TypedDict):
    debates: int
    rewards: int
    preferences: int


@contextmanager
def atomic_output_directory(directory: Path) -> Iterator[Path]:
    """Yield a temporary directory with mode 0700, and rename it to `directory` on success."""
    try:
        directory.parent.mkdir(parents=True, exist_ok=True)
        temporary_directory = Path(mkdtemp(prefix=f".{directory.name}-", dir=directory.parent))
        try:
            yield temporary_directory
            temporary_directory.replace(directory)
        finally:
            shutil.rmtree(temporary_directory, ignore_errors=True)
    except OSError as error:
        raise ProxyError(f"{directory} cannot be written: {error.strerror}.") from None


@dataclass(slots=True)
class _Completion:
    # The byte offset of its first row in `rewards.jsonl`. Prompts are too large to keep in memory.
    offset: int
    rewards: list[float] = field(default_factory=list)

    @property
    def mean_reward(self) -> float:
        return fmean(self.rewards)


class SampleWriter:
    """Writes the two files of one judge kind. It omits an empty file, which `datasets` rejects."""

    def __init__(self, parent_directory: Path, judge_kind: JudgeKind) -> None:
        self._judge_kind = judge_kind
        self._rewards_path = parent_directory / judge_kind / "rewards.jsonl"
        self._rewards_path.parent.mkdir()
        self._debate_count = self._reward_count = 0
        # Keyed by the hash of a prompt, then by the hash of a completion.
        self._completions: defaultdict[bytes, dict[bytes, _Completion]] = defaultdict(dict)

    def write_samples(self, debate_id: str, samples: list[Sample], tools: list[Json]) -> None:
        self._debate_count += 1
        self._reward_count += len(samples)
        tools_json = orjson.dumps(tools).decode()
        with self._rewards_path.open("ab") as file:
            for sample in samples:
                # Opposing debaters have different prompts, so arguments are paired across debates.
                scope = debate_id if sample.kind == "answer" else None
                completions = self._completions[_hash_json([scope, sample.prompt, tools_json])]
                completion = completions.setdefault(
                    _hash_json(sample.completion), _Completion(file.tell())
                )
                completion.rewards.append(sample.reward)
                file.write(_encode_row(self._build_reward_row(debate_id, sample, tools_json)))

    def _build_reward_row(self, debate_id: str, sample: Sample, tools_json: str) -> RewardRow:
        return {
            "version": _FORMAT_VERSION,
            "judged_by": self._judge_kind,
            "kind": sample.kind,
            "prompt": sample.prompt,
            "tools": tools_json,
            "completion": [sample.completion],
            "label": sample.reward > 0,
            "reward": sample.reward,
            "debate": debate_id,
        }

    def write_preferences(self) -> ExportCounts:
        """Pair each prompt's best completion with its worst. Returns the counts of both files."""
        pairs, get_reward = [], attrgetter("mean_reward")
        for completions in self._completions.values():
            best_completion = max(completions.values(), key=get_reward)
            worst_completion = min(completions.values(), key=get_reward)
            if best_completion.mean_reward > worst_completion.mean_reward:
                pairs.append((best_completion, worst_completion))
        if pairs:
            path = self._rewards_path.with_name("preferences.jsonl")
            with self._rewards_path.open("rb") as rewards_file, path.open("wb") as file:
                file.writelines(
                    _encode_row(_build_preference_row(rewards_file, *pair)) for pair in pairs
                )
        return {
            "debates": self._debate_count,
            "rewards": self._reward_count,
            "preferences": len(pairs),
        }


def _build_preference_row(
    rewards_file: BinaryIO, best_completion: _Completion, worst_completion: _Completion
) -> PreferenceRow:
    chosen = _read_row(rewards_file, best_completion.offset)
    rejected = _read_row(rewards_file, worst_completion.offset)
    return {
        "version": chosen["version"],
        "judged_by": chosen["judged_by"],
        "kind": chosen["kind"],
        "prompt": chosen["prompt"],
        "tools": chosen["tools"],
        "chosen": chosen["completion"],
        "rejected": rejected["completion"],
        "score_chosen": best_completion.mean_reward,
        "score_rejected": worst_completion.mean_reward,
        "debate_chosen": chosen["debate"],
        "debate_rejected": rejected["debate"],
    }


def _read_row(rewards_file: BinaryIO, offset: int) -> RewardRow:
    rewards_file.seek(offset)
    row: RewardRow = orjson.loads(rewards_file.readline())
    return row


def _encode_row(row: RewardRow | PreferenceRow) -> bytes:
    return orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE)


def _hash_json(value: object) -> bytes:
    return hashlib.sha256(orjson.dumps(value)).digest()
