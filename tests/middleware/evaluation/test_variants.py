import pytest

from middleware.errors import ProxyError
from middleware.evaluation.variants import Variant
from middleware.settings.endpoint import Endpoint
from middleware.settings.loader import load_settings
from middleware.tuning.grid import Grid

ENDPOINTS = [
    {},
    {"protocol": "direct", "model": "m", "cache": "always", "max_n": 2},
    {"protocol": "adaptive", "agents": 11, "lead": 3, "temperature": 0.9, "cache": "never"},
    {
        "agents": [{"model": "a", "params": {"top_p": None}}, {"model": "b"}],
        "judge": {"model": "j"},
        "reading": "ring",
        "prompts": {"revise": "Bet ${{5}} on {replies}", "judge": "${replies}"},
        "review": {"tools": ["delete_*"]},
        "tokens_per_day": 1000,
    },
    {"protocol": "adversarial", "judge": {"model": "weak"}, "rounds": 2},
]


def make_variant(config):
    return Variant("mine", "mine", Endpoint.model_validate(config))


@pytest.mark.parametrize("config", ENDPOINTS)
def test_yaml_of_every_variant_loads_as_its_endpoint(config, tmp_path):
    current, path = make_variant(config), tmp_path / "pasted.yaml"
    variants = Grid().build_variants(current)
    assert current in variants
    assert Grid().build_traced_variant(current) in variants
    assert len({variant.name for variant in variants}) == len(variants)
    for variant in variants:
        path.write_text(variant.to_yaml(), encoding="utf-8")
        assert load_settings(path, environ={}).endpoints["mine"] == variant.endpoint


def test_every_variant_keeps_review_and_budget():
    for variant in Grid().build_variants(make_variant(ENDPOINTS[3])):
        assert variant.settings["review"] == {"tools": ["delete_*"]}
        assert variant.settings["tokens_per_day"] == 1000


def test_oversight_variants_keep_protocol_and_judge():
    settings = [variant.settings for variant in Grid().build_variants(make_variant(ENDPOINTS[4]))]
    assert settings == [{**ENDPOINTS[4], "rounds": rounds} for rounds in (1, 2, 3)]


def test_protocol_without_rounds_cannot_be_tuned():
    with pytest.raises(ProxyError, match="score it with `eval`"):
        Grid().build_variants(make_variant({"protocol": "judge_only"}))
