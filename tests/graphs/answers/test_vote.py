"""Lenient parsing must not let a reply win that the app cannot parse."""

from types import SimpleNamespace

import pytest

from graphs.core.models import ModelResponse
from graphs.protocols.panel import PanelSettings
from graphs.registry import run_protocol
from graphs.runtime.context import RunContext

SCHEMA = {"type": "object", "properties": {"answer": {"type": "integer"}}, "required": ["answer"]}


@pytest.mark.parametrize("invalid_text", ['{"answer": 7,}', '{"answer": "7"}', "The answer is 7."])
async def test_majority_that_violates_the_schema_loses(invalid_text):
    texts = [invalid_text, invalid_text, '{"answer": 8}']

    async def complete(model_request):
        return ModelResponse.from_text(texts[model_request.agent])

    request = {
        "messages": [{"role": "user", "content": "How many?"}],
        "response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA}},
    }
    settings = PanelSettings.model_validate({"agents": 3, "rounds": 1})
    context = RunContext(settings, SimpleNamespace(complete=complete))
    verdict = await run_protocol("panel", request, context, lambda _: None)
    assert verdict.winner == 2
