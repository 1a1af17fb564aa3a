import asyncio
import select
import subprocess
import sys
import threading
from concurrent.futures import wait
from contextlib import closing

import pytest

from graphs.answers import ParsedQuestion, extract_answer, group_answers, is_same_answer
from graphs.answers.algebra.pool import AlgebraPool, AlgebraWorker
from graphs.core.tenancy import current_tenant

POWER_TOWER = r"9^{9^{9^{9}}}"


async def extract_boxed_answers(*sources):
    messages = [{"content": rf"\boxed{{{source}}}"} for source in sources]
    return [await extract_answer(message, ParsedQuestion({})) for message in messages]


async def are_equal(first, second):
    return await is_same_answer(*await extract_boxed_answers(first, second))


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (r"2\sqrt{2}", r"\sqrt{8}", True),
        (r"(3,\pi/2)", r"\left(3, \frac{\pi}{2}\right)", True),
        (r"\{1,2\}", r"\{2,1\}", True),
        ("5!", "120", True),
        (r"\pi", "3.14", False),
        ("2^{-40}", "0", False),
        (r"\frac{1}{2^{80}}", r"\frac{1}{2^{81}}", False),
        (r"\frac{1}{2^{80}}", "4^{-40}", True),
        ("e^{-100}", "e^{-101}", False),
        (r"\frac{x}{3^{90}}", r"\frac{x}{3^{91}}", False),
        (r"\sqrt{2}+10^{-700}", r"\sqrt{2}", False),
        (r"1.5\cdot 2^{90}+1", r"3\cdot 2^{89}", False),
        (r"1.5\cdot 2^{90}", r"3\cdot 2^{89}", True),
        ("(0,2^{-80})", "(0,2^{-81})", False),
        (r"\{1,2^{-80}\}", r"\{1,2^{-81}\}", False),
        ("x+y=2^{-80}", "x+y=2^{-81}", False),
        (
            r"\begin{pmatrix}1\\2^{-80}\end{pmatrix}",
            r"\begin{pmatrix}1\\2^{-81}\end{pmatrix}",
            False,
        ),
        (
            r"\begin{pmatrix}1\\\sqrt{8}\end{pmatrix}",
            r"\begin{pmatrix}1\\2\sqrt{2}\end{pmatrix}",
            True,
        ),
        ("1e-30", "1e-31", False),
        ("0.5000000000000001", "0.5", False),
        ("0.33333333333333333335", "0.33333333333333333339", False),
        ("3.3333333333333335", "10/3", True),
        (r"0.1x+0.2x", r"\frac{3x}{10}", True),
        (r"\sqrt{3+2\sqrt{2}}", r"1+\sqrt{2}", True),
        (r"\sin^2 x+\cos^2 x", "1", True),
        (r"(-\infty,2)", r"(-\infty,\sqrt{4})", True),
        ("(x+y+z+10)^{60}", "(x+y+z+11)^{60}", False),
        ("(1,2]", "[1,2]", False),
        ("(1,2)", r"\{1,2\}", False),
        ("x+2m", "x+2s", False),
        ("x>1", r"x\ge1", False),
        ("x+y=1", "1", False),
        (POWER_TOWER, "1", False),
    ],
)
def test_each_event_loop_can_compare_expressions(first, second, expected):
    assert asyncio.run(are_equal(first, second)) is expected


def test_timeout_returns_none_and_the_worker_restarts(tmp_path, monkeypatch):
    for name in ("graphs", "math_verify", "json"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)
    with closing(AlgebraWorker(cpu_seconds=1)) as worker:
        assert worker.compare_expressions(POWER_TOWER + "+x", "x") is None
        assert worker.compare_expressions("x+x", "2x")


async def test_comparison_that_cannot_run_makes_the_grouping_incomplete():
    answers = await extract_boxed_answers(POWER_TOWER, r"\sqrt{8}", r"2\sqrt{2}")
    assert await group_answers(answers) == ([[1, 2], [0]], False)
    assert await group_answers(answers[1:]) == ([[0, 1]], True)


async def test_slow_comparisons_of_one_tenant_do_not_affect_another(monkeypatch):
    with closing(AlgebraPool(worker_count=2, cpu_seconds=600)) as pool:
        monkeypatch.setattr("graphs.answers.algebra.pool._pool", pool)
        slow_futures = [pool.submit_comparison("a", POWER_TOWER, str(value)) for value in range(9)]
        current_tenant.set("b")
        answers = await extract_boxed_answers("x^2", r"\sqrt{8}", r"2\sqrt{2}")
        assert await group_answers(answers) == ([[1, 2], [0]], True)
        assert not any(future.done() for future in slow_futures)


def test_tenants_alternate_and_only_completed_comparisons_are_cached(monkeypatch):
    release_event, compared_sources = threading.Event(), []

    def compare_expressions(_worker, left, _right):
        release_event.wait()
        compared_sources.append(left)
        return None if left == "a0" else True

    monkeypatch.setattr(AlgebraWorker, "compare_expressions", compare_expressions)
    pool = AlgebraPool(worker_count=1)
    sources = ["a0", "a1", "a2", "a3", "b0", "b1"]
    futures = [pool.submit_comparison(source[0], source, "x") for source in sources]
    release_event.set()
    wait(futures)
    assert compared_sources == ["a0", "a1", "b0", "a2", "b1", "a3"]
    wait([pool.submit_comparison("b", source, "x") for source in sources])
    assert compared_sources[len(sources) :] == ["a0"]


@pytest.mark.skipif(sys.platform == "win32", reason="passes a file descriptor")
def test_worker_process_starts_lazily_and_exits_with_its_parent():
    # Both processes hold the pipe open, so it closes only when both are gone.
    script = """
import functools, os, subprocess, sys
from graphs.answers.algebra.pool import AlgebraWorker
subprocess.Popen = functools.partial(subprocess.Popen, pass_fds=[os.dup(1)])
worker = AlgebraWorker(cpu_seconds=3)
print(worker.compare_expressions("x+x", "2x"), "sympy" in sys.modules, flush=True)
sys.stdin.read()
"""
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as parent:
        assert parent.stdout.readline() == b"True False\n"
        parent.kill()
        assert select.select([parent.stdout], [], [], 30)[0]
        assert parent.stdout.read() == b""
