"""Read transcripts from JSON files, or from a tenant's stored debates."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AsyncExitStack
from pathlib import Path

from bs4.dammit import UnicodeDammit

from middleware.errors import ProxyError
from middleware.export.transcripts import ParsedTranscript, TranscriptError, parse_transcript
from middleware.service.auth import Authenticator, resolve_tenant
from middleware.service.transcripts import DECIDED_TABLE
from middleware.settings.schema import Settings
from middleware.stores.factory import open_record_store, read_redis_values
from middleware.stores.serialization import decode_record

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
# Matches the start of a top-level value. It skips list syntax, and the byte order marks and
# end-of-file characters that concatenating files on Windows inserts.
_VALUE_START = re.compile(r"[^\s\ufeff\x1a,\[\]]")


def read_transcript_files(
    paths: Sequence[Path], print_warning: Callable[[str], object]
) -> Iterator[ParsedTranscript]:
    """Each path is a file or a directory of JSON files."""
    for path in paths:
        for file_path in _list_json_files(path):
            try:
                yield from _parse_transcripts(_read_text(file_path, print_warning))
            except TranscriptError as error:
                raise TranscriptError(f"{file_path}: {error}") from None


def _list_json_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    file_paths = (child for child in path.glob("[!.]*") if child.is_file())
    return sorted(child for child in file_paths if child.suffix.lower() in _JSON_SUFFIXES)


def _read_text(path: Path, print_warning: Callable[[str], object]) -> str:
    """PowerShell saves a command's output as UTF-16 or in a legacy code page."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise TranscriptError(str(error.strerror)) from None
    decoded_content = UnicodeDammit(content or b" ", user_encodings=["utf-8", "cp1252"])
    if decoded_content.unicode_markup is None or decoded_content.contains_replacement_characters:
        raise TranscriptError("cannot be decoded as text; save it as UTF-8")
    if not str(decoded_content.original_encoding).startswith("utf"):
        print_warning(f"{path} is not UTF-8, and was read as {decoded_content.original_encoding}.")
    return decoded_content.unicode_markup


def _parse_transcripts(text: str) -> Iterator[ParsedTranscript]:
    """`text` is a sequence of JSON objects or of lists of objects."""
    decoder, offset = json.JSONDecoder(), 0
    while match := _VALUE_START.search(text, offset):
        try:
            value, offset = _decode_value(decoder, text, match.start())
            transcript = _unwrap_transcript(value)
        except TranscriptError as error:
            line_number = text.count("\n", 0, match.start()) + 1
            raise TranscriptError(f"line {line_number}: {error}") from None
        yield transcript


def _decode_value(decoder: json.JSONDecoder, text: str, offset: int) -> tuple[object, int]:
    try:
        return decoder.raw_decode(text, offset)
    except json.JSONDecodeError as error:
        raise TranscriptError(f"invalid JSON: {error.msg}") from None
    except (RecursionError, ValueError):
        raise TranscriptError("invalid JSON: nesting too deep or integer too long") from None


def _unwrap_transcript(value: object) -> ParsedTranscript:
    """`value` is a transcript, or the output of `ask --json`, which contains one."""
    if isinstance(value, dict):
        value = value.get("transcript") or value
    if not isinstance(value, dict) or "turns" not in value:
        raise TranscriptError("is not a transcript from GET /v1/debates/{id} or `ask --json`")
    return parse_transcript(value)


def select_tenant(settings: Settings, name: str | None, caller_key: str | None) -> str:
    """Without `keys`, the tenant is derived from `caller_key`, the app's own upstream key."""
    if settings.keys:
        return resolve_tenant(settings, name)
    if name:
        raise ProxyError("--tenant cannot be used, because the settings have no `keys`.")
    return Authenticator(settings, forwards_caller_keys=True).authenticate_key(caller_key).tenant


async def read_stored_transcripts(settings: Settings, tenant: str) -> list[ParsedTranscript]:
    """Return them oldest first. Without Redis, only debates with a human judge are persistent."""
    async with AsyncExitStack() as stack:
        record_store = open_record_store(settings)
        stack.push_async_callback(record_store.close)
        records = await record_store.list_all(f"{DECIDED_TABLE}/{tenant}")
    records += filter(
        None, map(decode_record, await read_redis_values(settings, f"transcript/{tenant}/"))
    )
    # With Redis, a debate with a human judge is in both stores.
    transcripts_by_id = {
        record["transcript"]["id"]: record["transcript"]
        for record in records
        if "transcript" in record
    }
    transcripts = map(parse_transcript, transcripts_by_id.values())
    return sorted(transcripts, key=lambda transcript: transcript.record["created"])
