import pytest

from tests.support.models import run_debate


@pytest.mark.parametrize(
    ("model_spec", "expected"),
    [
        ({}, 1.2),
        ({"temperature": 0.3}, 0.3),
        ({"params": {"temperature": 0.4}}, 0.4),
        ({"params": {"temperature": None}}, None),
    ],
)
async def test_model_spec_temperature_overrides_endpoint(model_spec, expected):
    request = {"temperature": 0.9}
    _, client = await run_debate(
        lambda _: "42", request=request, agents=[model_spec], temperature=1.2
    )
    assert {call.body["temperature"] for call in client.calls} == {expected}
