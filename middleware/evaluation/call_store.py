"""The SQLite file of recorded calls, from which a run is resumed or rescored."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NotRequired, Self, TypedDict

import orjson

from graphs.core.models import Json, ModelError, ModelResponse
from middleware.errors import ProxyError

_FORMAT_VERSION = 1
_LOCK_TIMEOUT_SECONDS = 30


class _StoredResponse(TypedDict):
    choice: Json
    envelope: Json
    seconds: float
    token_probability: NotRequired[float]


class _StoredError(TypedDict):
    status: int
    message: str
    code: str | None


class _StoredCall(TypedDict):
    """The JSON in the `result` column. It has either `reply` or `error`."""

    version: int
    reply: NotRequired[_StoredResponse]
    error: NotRequired[_StoredError]


def _serialize_result(result: ModelResponse | ModelError) -> _StoredCall:
    if isinstance(result, ModelError):
        return {
            "version": _FORMAT_VERSION,
            "error": {"status": result.status, "message": result.message, "code": result.code},
        }
    response: _StoredResponse = {
        "choice": result.choice,
        "envelope": result.response_metadata,
        "seconds": result.seconds,
    }
    if result.token_probability is not None:
        response["token_probability"] = result.token_probability
    return {"version": _FORMAT_VERSION, "reply": response}


def _deserialize_result(stored_call: _StoredCall) -> ModelResponse | ModelError:
    if error := stored_call.get("error"):
        return ModelError(error["status"], error["message"], code=error["code"])
    response = stored_call["reply"]
    return ModelResponse(
        response["choice"],
        response["envelope"],
        response["seconds"],
        response.get("token_probability"),
    )


class CallStore:
    """A context manager. Each `put` commits at once, and several processes may share a file."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def __enter__(self) -> Self:
        with self._translate_errors():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.touch(mode=0o600)
            self._database = sqlite3.connect(self.path, _LOCK_TIMEOUT_SECONDS, isolation_level=None)
            try:
                self._database.executescript(
                    "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                    "CREATE TABLE IF NOT EXISTS calls (key BLOB PRIMARY KEY, result BLOB NOT NULL);"
                )
            except sqlite3.Error:
                self._database.close()
                raise
        return self

    def __exit__(self, *_: object) -> None:
        self._database.close()

    def get(self, key: bytes) -> ModelResponse | ModelError | None:
        with self._translate_errors():
            row = self._database.execute("SELECT result FROM calls WHERE key = ?", [key]).fetchone()
        if row is None:
            return None
        stored_call: _StoredCall = orjson.loads(row[0])
        if stored_call["version"] > _FORMAT_VERSION:
            raise ProxyError(f"{self.path} was written by a newer debate-proxy.")
        return _deserialize_result(stored_call)

    def put(self, key: bytes, result: ModelResponse | ModelError) -> None:
        value = orjson.dumps(_serialize_result(result))
        with self._translate_errors():
            self._database.execute("INSERT OR REPLACE INTO calls VALUES (?, ?)", [key, value])

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            message = f"Calls cannot be recorded in {self.path}: {error}."
            raise ProxyError(f"{message} Specify another file with --calls.") from None
