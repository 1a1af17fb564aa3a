import asyncio
import json
from asyncio.subprocess import PIPE

from tests.support.programs import COMMAND, clean_environment, run_command
from tests.support.upstream import make_error_response


async def test_ask_prints_rounds_to_stderr_and_answer_to_stdout(upstream, tmp_path):
    upstream.script = lambda received: "[bold]41\x1b[2J" if received.index == 0 else "It is 42."
    # Modules in the working directory must not shadow the installed packages.
    for name in ("middleware.py", "graphs.py"):
        (tmp_path / name).write_text("raise SystemExit('shadowed')")
    result = await run_command(
        tmp_path, "ask", "6 x 7?", "--model", "m", OPENAI_BASE_URL=upstream.url
    )
    assert (result.returncode, result.stdout) == (0, "It is 42.\n")
    assert "Round 2" in result.stderr
    assert "[bold]41" in result.stderr
    assert "\x1b[2J" not in result.stderr


async def test_ask_json_prints_answer_and_transcript(upstream, tmp_path):
    arguments = ("ask", "6 x 7?", "--model", "m", "--judge", "--json")
    answer = json.loads(
        (await run_command(tmp_path, *arguments, OPENAI_BASE_URL=upstream.url)).stdout
    )
    assert answer["answer"] == "The answer is 42."
    assert answer["debate"]["calls"] == len(answer["transcript"]["turns"]) == 4


async def test_upstream_error_prints_message_without_traceback(upstream, tmp_path):
    upstream.script = lambda received: make_error_response(404, "No such model.")
    result = await run_command(tmp_path, "ask", "Hi", "--model", "m", OPENAI_BASE_URL=upstream.url)
    assert result.returncode == 1
    assert result.stderr.endswith("debate-proxy: No such model.\n")
    assert "Traceback" not in result.stderr


async def test_non_utf8_question_is_rejected(upstream, tmp_path):
    result = await run_command(tmp_path, "ask", b"caf\xe9?", OPENAI_BASE_URL=upstream.url)
    assert result.stderr == "debate-proxy: The question is not UTF-8 text.\n"


async def test_pipes_use_utf8_and_closed_pipe_is_not_an_error(upstream, tmp_path):
    upstream.script = lambda received: "東京 " * 30_000
    process = await asyncio.create_subprocess_exec(
        *("sh", "-c", '"$0" ask - --model m --agents 1 --rounds 1 | head -c 6', COMMAND),
        **dict.fromkeys(["stdin", "stdout", "stderr"], PIPE),
        cwd=tmp_path,
        env=clean_environment(OPENAI_BASE_URL=upstream.url, PYTHONIOENCODING="cp1252"),
    )
    stdout, stderr = await process.communicate("Où ?".encode("utf-8-sig"))
    assert (upstream.bodies[0]["messages"][0]["content"], stdout.decode()) == ("Où ?", "東京")
    assert b"Error" not in stderr
