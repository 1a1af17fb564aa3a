"""Durable records in a SQLite file, used when `redis_url` is unset."""

import asyncio
import sqlite3
import time
from collections.abc import AsyncIterator
from contextlib import closing
from pathlib import Path
from typing import Any

from middleware.stores.errors import wrap_backend_errors

_SCHEMA = """
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS records (
    kind TEXT NOT NULL, name TEXT NOT NULL, expires REAL, value BLOB NOT NULL,
    PRIMARY KEY (kind, name)
);
CREATE INDEX IF NOT EXISTS by_expiry ON records (expires);
"""


class SqliteBackend:
    """Creates the file on the first write. Several processes may share it."""

    def __init__(self, path: Path) -> None:
        self._path = path

    async def _execute_statement(self, statement: str, *parameters: Any) -> list[Any]:
        """Run `statement` in a thread, and return the first column of its rows."""
        with wrap_backend_errors(sqlite3.Error, OSError):
            if not (statement.startswith("INSERT") or self._path.exists()):
                return []
            return await asyncio.to_thread(self._execute_blocking, statement, parameters)

    def _execute_blocking(self, statement: str, parameters: tuple[Any, ...]) -> list[Any]:
        # The file contains prompts, so only its owner may read it.
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not self._path.exists():
            self._path.touch(mode=0o600)
        with closing(sqlite3.connect(self._path, timeout=10)) as database, database:
            database.executescript(_SCHEMA)
            database.execute("DELETE FROM records WHERE expires < ?", (time.time(),))
            return [row[0] for row in database.execute(statement, parameters)]

    async def write(self, table: str, name: str, value: bytes) -> None:
        statement = "INSERT OR REPLACE INTO records VALUES (?, ?, NULL, ?)"
        await self._execute_statement(statement, table, name, value)

    async def write_if_absent(self, table: str, name: str, value: bytes, ttl: float) -> bool:
        statement = "INSERT OR IGNORE INTO records VALUES (?, ?, ?, ?) RETURNING name"
        return bool(await self._execute_statement(statement, table, name, time.time() + ttl, value))

    async def read(self, table: str, name: str) -> bytes | None:
        statement = "SELECT value FROM records WHERE kind = ? AND name = ?"
        values: list[bytes] = await self._execute_statement(statement, table, name)
        return values[0] if values else None

    async def read_persistent(self, table: str, batch_size: int) -> AsyncIterator[list[bytes]]:
        from_clause = "FROM records WHERE kind = ? AND expires IS NULL"
        names = await self._execute_statement(f"SELECT name {from_clause}", table)
        for start in range(0, len(names), batch_size):
            batch = names[start : start + batch_size]
            placeholders = ", ".join("?" * len(batch))
            statement = f"SELECT value {from_clause} AND name IN ({placeholders})"
            yield await self._execute_statement(statement, table, *batch)

    async def read_all(self, table: str) -> list[bytes]:
        return await self._execute_statement("SELECT value FROM records WHERE kind = ?", table)

    async def delete(self, table: str, name: str) -> bool:
        statement = "DELETE FROM records WHERE kind = ? AND name = ? RETURNING name"
        return bool(await self._execute_statement(statement, table, name))

    async def clear(self, table: str) -> None:
        await self._execute_statement("DELETE FROM records WHERE kind = ?", table)

    async def close(self) -> None:
        pass
