"""Resolve a hub repository name to a GGUF file, downloading or converting it once."""

import json
import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import httpx2
from filelock import FileLock
from huggingface_hub import list_repo_files, snapshot_download
from huggingface_hub.errors import (
    HfHubHTTPError,
    HFValidationError,
    LocalEntryNotFoundError,
    OfflineModeIsEnabled,
)

from middleware.errors import ProxyError
from middleware.local_model.convert import QUANTIZATIONS, check_convertible, convert_checkpoint

# Prequantized files are a third of the size of the safetensors, so they are tried first.
_OFFICIAL_GGUF_REPOS = {
    "HuggingFaceTB/SmolLM2-1.7B-Instruct": "HuggingFaceTB/SmolLM2-1.7B-Instruct-GGUF"
}
_PREFERRED_QUANTIZATIONS = ("Q4_K_M", "Q4_0", "Q5_K_M", "Q8_0", "F16", "BF16")
_METADATA_FILES = ["config.json", "tokenizer*.json", "chat_template.jinja"]
_SHARD_SUFFIX_PATTERN = re.compile(r"-\d{5}-of-(\d{5})(?=\.gguf$)")


def fetch_model(repo: str, quantization: str | None) -> Path:
    """Return the path of the model's GGUF file. A cached model needs no network access."""
    try:
        if path := _find_cached_model(repo, quantization):
            return path
        _get_manifest_path(repo, quantization).parent.mkdir(parents=True, exist_ok=True)
        path = _fetch_official_gguf(repo, quantization) or _fetch_from_hub(repo, quantization)
        _get_manifest_path(repo, quantization).write_text(
            json.dumps({"version": 1, "path": str(path)})
        )
        return path
    except HFValidationError as error:
        raise ProxyError(str(error)) from error
    except HfHubHTTPError as error:
        status = error.response.status_code
        hint = "Check the name; a private or gated one needs HF_TOKEN."
        raise ProxyError(
            f"the model hub returned HTTP {status}. "
            + (hint if status in (401, 403, 404) else "Try again later.")
        ) from error
    except (httpx2.TransportError, LocalEntryNotFoundError, OfflineModeIsEnabled) as error:
        raise ProxyError(
            "it is not on this machine yet, and the model hub cannot be reached. "
            "Check the network, or name a GGUF file."
        ) from error
    except OSError as error:
        raise ProxyError(f"it cannot be saved: {error}") from error


def select_gguf_files(files: Iterable[str], quantization: str | None) -> list[str]:
    """Return the shards of one model in order, or an empty list if none has `quantization`."""
    models: dict[str, list[str]] = {}
    for file in sorted(files):
        if file.endswith(".gguf") and "mmproj" not in file.lower():  # Skip vision projectors.
            models.setdefault(_SHARD_SUFFIX_PATTERN.sub("", file), []).append(file)
    complete_models = {
        name: gguf_files
        for name, gguf_files in models.items()
        if len(gguf_files) == _parse_shard_count(gguf_files[0])
    }
    for candidate in (quantization,) if quantization else _PREFERRED_QUANTIZATIONS:
        suffix_pattern = re.compile(rf"(^|[-._/]){re.escape(candidate)}\.gguf$", re.IGNORECASE)
        for name, gguf_files in complete_models.items():
            if suffix_pattern.search(name):
                return gguf_files
    return [] if quantization else next(iter(complete_models.values()), [])


def _parse_shard_count(file: str) -> int:
    match = _SHARD_SUFFIX_PATTERN.search(file)
    return int(match[1]) if match else 1


def _find_cached_model(repo: str, quantization: str | None) -> Path | None:
    path = _get_converted_path(repo, quantization)
    with suppress(FileNotFoundError, ValueError):  # A corrupt manifest is a cache miss.
        path = Path(json.loads(_get_manifest_path(repo, quantization).read_bytes())["path"])
    return path if path.is_file() else None


def _fetch_official_gguf(repo: str, quantization: str | None) -> Path | None:
    if repo not in _OFFICIAL_GGUF_REPOS:
        return None
    try:
        gguf_files = select_gguf_files(list_repo_files(_OFFICIAL_GGUF_REPOS[repo]), quantization)
    except HfHubHTTPError:
        return None
    return (
        _download_files(_OFFICIAL_GGUF_REPOS[repo], gguf_files) / gguf_files[0]
        if gguf_files
        else None
    )


def _fetch_from_hub(repo: str, quantization: str | None) -> Path:
    files = list_repo_files(repo)
    if gguf_files := select_gguf_files(files, quantization):
        return _download_files(repo, gguf_files) / gguf_files[0]
    shards = [file for file in files if re.fullmatch(r"model[-\w]*\.safetensors", file)]
    if shards and {"config.json", "tokenizer.json"} <= set(files):
        return _fetch_and_convert(repo, shards, quantization)
    if available_files := [file for file in files if file.endswith(".gguf")]:
        file_list = ", ".join(available_files)
        raise ProxyError(f"it has no complete {quantization or 'GGUF'} model. It has {file_list}.")
    raise ProxyError("it contains neither GGUF files nor a language model in safetensors.")


def _fetch_and_convert(repo: str, shards: list[str], quantization: str | None) -> Path:
    if quantization and quantization not in QUANTIZATIONS:
        raise ProxyError(
            f"safetensors convert to {', '.join(QUANTIZATIONS)}, not to {quantization}."
        )
    directory = Path(snapshot_download(repo, allow_patterns=_METADATA_FILES))
    target = _get_converted_path(repo, quantization)
    try:
        check_convertible(directory)
        _convert_atomically(_download_files(repo, shards), target, quantization)
    except (LookupError, ValueError) as error:
        raise ProxyError(
            f"its files are corrupt or incomplete ({error!r}). "
            f"Delete {directory.parents[1]} to download them again."
        ) from error
    return target


def _convert_atomically(directory: Path, target: Path, quantization: str | None) -> None:
    partial_path = target.with_suffix(".partial")
    with FileLock(target.with_suffix(".lock")):
        try:
            if not target.exists():  # Another process may have held the lock.
                convert_checkpoint(directory, partial_path, quantization)
                partial_path.replace(target)
        finally:
            partial_path.unlink(missing_ok=True)


def _download_files(repo: str, files: list[str]) -> Path:
    print(f"Downloading {repo}. This happens once.", file=sys.stderr)
    return Path(snapshot_download(repo, allow_patterns=files))


def _get_converted_path(repo: str, quantization: str | None) -> Path:
    cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return (
        cache_directory
        / "debate-proxy/models/v1"
        / repo.replace("/", "--")
        / f"{quantization or 'default'}.gguf"
    )


def _get_manifest_path(repo: str, quantization: str | None) -> Path:
    """The manifest records the resolved file, so that a name always maps to the same weights."""
    return _get_converted_path(repo, quantization).with_suffix(".json")
