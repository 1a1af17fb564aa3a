import json
import logging

import pytest

from middleware.telemetry.logs import JsonFormatter
from tests.support.upstream import make_error_response


def format_record(logger, message, *arguments, exc_info=None):
    record = logging.LogRecord(logger, logging.ERROR, "", 0, message, arguments, exc_info)
    return JsonFormatter().format(record)


def test_exception_is_logged_without_its_message():
    with pytest.raises(ValueError, match="private") as error_info:
        int("private")
    line = format_record(
        "debate.api", "internal error", exc_info=(error_info.type, error_info.value, None)
    )
    assert json.loads(line)["error"] == "ValueError"
    assert "test_logs.py" in json.loads(line)["stack"][0]
    assert "private" not in line


@pytest.mark.parametrize(
    "log_arguments", [("Lost\nfuture: <Task private>",), ("Lost %s", "private")]
)
def test_library_log_omits_arguments_and_later_lines(log_arguments):
    line = format_record("asyncio", *log_arguments)
    assert json.loads(line)["message"].startswith("Lost")
    assert "private" not in line


async def test_degraded_debate_logs_its_failed_calls(start_proxy, upstream, caplog):
    upstream.script = lambda call: (
        make_error_response(500) if call.body["model"] == "bad" else "It is 42."
    )
    proxy = await start_proxy({"agents": [{}, {}, {"model": "bad"}]}, main={"retries": 1})
    response = await proxy.post_chat()
    (fields,) = [record.fields for record in caplog.records if record.msg == "debate ended"]
    assert fields["debate_id"] == response.headers["x-debate-id"]
    assert (fields["result"], fields["failed_calls"]) == ("degraded", {"main: failed": 2})
