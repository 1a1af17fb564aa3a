import importlib.util

import pytest

from tests.support.programs import skip_or_fail_if_missing
from tests.support.proxy import run_proxy_process

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.timeout(600)
async def test_openai_client_receives_debated_answer_from_local_model(tmp_path):
    if importlib.util.find_spec("xllamacpp") is None:
        skip_or_fail_if_missing("the `local` extra")
    request = {
        "model": "gpt-4o-mini",
        "messages": [{"role": "user", "content": "What is the capital of France?"}],
        "max_tokens": 60,
        "seed": 1,
    }
    settings = {"endpoints": {"default": {"cache": "never", "straggler_seconds": 300}}}
    arguments = (tmp_path, settings, "--model", MODEL)
    async with run_proxy_process(*arguments, timeout_seconds=480, OMP_THREAD_LIMIT="1") as proxy:
        completion = await proxy.create_sdk_client().chat.completions.create(**request)
        stream = await proxy.create_sdk_client().chat.completions.create(**request, stream=True)
        chunks = [chunk async for chunk in stream]
    assert "Paris" in completion.choices[0].message.content
    assert "Paris" in "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    assert completion.debate["calls"] == chunks[-1].debate["calls"] == 6
    assert {completion.model, *(chunk.model for chunk in chunks)} == {MODEL}
