"""Answer comparison as a client of the proxy observes it."""

from contextlib import closing
from itertools import cycle

from graphs.answers.algebra.pool import AlgebraPool

POWER_TOWER = "9^{9^{9^{9}}}"


def script_boxed_replies(upstream, *sources):
    source_cycle = cycle(sources)
    upstream.script = lambda _: rf"\boxed{{{next(source_cycle)}}}"


async def test_vote_is_unaffected_by_the_algebra_of_another_tenant(
    start_proxy, upstream, monkeypatch
):
    proxy = await start_proxy(keys={name: {"key": name} for name in "ab"})
    script_boxed_replies(upstream, r"\sqrt{8}", r"2\sqrt{2}", r"\frac{4}{\sqrt{2}}")
    with closing(AlgebraPool(worker_count=2, cpu_seconds=600)) as pool:
        monkeypatch.setattr("graphs.answers.algebra.pool._pool", pool)
        # "" is the tenant outside a debate: tenant b must not be scheduled under it.
        for value in range(5):
            pool.submit_comparison("", POWER_TOWER, str(value))
        debate = (await proxy.post_chat(key="b")).json()["debate"]
    assert (debate["agreement"], debate["degraded"]) == (1, False)


async def test_comparison_that_cannot_run_degrades_the_verdict(start_proxy, upstream):
    proxy = await start_proxy()
    script_boxed_replies(upstream, POWER_TOWER, "1", "1")
    assert (await proxy.post_chat()).json()["debate"]["degraded"] is True
