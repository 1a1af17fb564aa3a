import pytest

from middleware.evaluation.budget import BudgetLimiter
from middleware.evaluation.call_store import CallStore
from middleware.evaluation.recording import CallRecorder, ExampleCallCache
from middleware.evaluation.trial import Trial
from middleware.evaluation.variants import Variant
from middleware.service.auth import ANONYMOUS_CALLER
from middleware.service.service import Service
from middleware.settings.schema import Settings
from tests.support.proxy import QUESTION


async def test_sent_and_replayed_calls_each_count_once_in_debate_usage(upstream, tmp_path):
    settings = Settings.model_validate(
        {
            "upstreams": {"main": {"base_url": upstream.url}},
            "endpoints": {"default": {"model": "m", "agents": 3, "rounds": 1}},
            "prices": {"m": {"input": 1, "output": 2}},
            "state_dir": tmp_path,
        }
    )
    variant = Variant("default", "default", settings.endpoints["default"])
    with CallStore(tmp_path / "calls.sqlite") as call_store:
        recorder = CallRecorder(settings, call_store, BudgetLimiter(3))
        call_cache = ExampleCallCache("example")
        async with Service(settings) as service:
            # The calls are sent, then read from `call_cache`, then read from `call_store`.
            for cache in (call_cache, call_cache, ExampleCallCache("example")):
                trial = Trial(recorder, cache)
                await trial.run(service, ANONYMOUS_CALLER, variant, {"messages": QUESTION})
                assert trial.result.usage["total_tokens"] == trial.usage.tokens == 45
                assert trial.result.cost == trial.usage.cost == pytest.approx(3 * 20e-6)
    assert len(upstream.received) == recorder.limiter.usage.calls == 3
