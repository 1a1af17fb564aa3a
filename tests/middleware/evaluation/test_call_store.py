import json
import sqlite3
from contextlib import closing

import pytest

from graphs.core.models import ModelError, ModelResponse
from middleware.errors import ProxyError
from middleware.evaluation.call_store import CallStore

CHOICE = {"message": {"role": "assistant", "content": "4"}, "finish_reason": "stop"}
METADATA = {"model": "m", "usage": {"total_tokens": 3}}


def execute_sql(path, statement, *parameters):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        return database.execute(statement, parameters).fetchall()


def test_results_are_stored_in_version_1_format_and_read_back(tmp_path):
    path, response = tmp_path / "calls.sqlite", ModelResponse(CHOICE, METADATA, 0.5)
    with CallStore(path) as call_store:
        call_store.put(b"a", response)
        call_store.put(b"b", ModelError(400, "Filtered.", code="content_filter"))
        error = call_store.get(b"b")
        assert (call_store.get(b"a"), call_store.get(b"c")) == (response, None)
    assert (error.status, error.message, error.code) == (400, "Filtered.", "content_filter")
    rows = execute_sql(path, "SELECT result FROM calls ORDER BY key")
    assert [json.loads(value) for (value,) in rows] == [
        {"version": 1, "reply": {"choice": CHOICE, "envelope": METADATA, "seconds": 0.5}},
        {"version": 1, "error": {"status": 400, "message": "Filtered.", "code": "content_filter"}},
    ]


def test_newer_format_version_is_rejected(tmp_path):
    with CallStore(tmp_path / "calls.sqlite") as call_store:
        execute_sql(call_store.path, "INSERT INTO calls VALUES (?, ?)", b"a", b'{"version": 2}')
        with pytest.raises(ProxyError, match="newer"):
            call_store.get(b"a")
