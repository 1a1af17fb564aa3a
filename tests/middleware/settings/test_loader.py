import pytest

from middleware.errors import SettingsError
from middleware.settings.loader import load_settings

EXAMPLE_YAML = """\
upstreams:
  main: {base_url: "https://api.openai.com/v1", api_key: "${OPENAI_API_KEY}"}
  local: {base_url: "http://127.0.0.1:8080/v1", profile: llama.cpp}
redis_url: redis://127.0.0.1:6379/0
keys:
  team-a: {key: "${TEAM_A_KEY}", requests_per_minute: 600, tokens_per_day: 5000000}
endpoints:
  default: {protocol: panel, agents: 3, rounds: "${ROUNDS:-2}"}
  careful: {model: gpt-4o-mini, agents: 3, rounds: 3, judge: {model: gpt-4o}}
  mixed:   {agents: [{model: gpt-4o-mini}, {upstream: local, model: qwen}], rounds: 2}
  thrifty: {protocol: adaptive, model: gpt-4o-mini, agents: 9}
  plain:   {protocol: direct, model: gpt-4o-mini}
"""
VARIABLES = {"OPENAI_API_KEY": "sk-secret\n", "TEAM_A_KEY": "a: {b}"}


def load_yaml(tmp_path, text, encoding="utf-8", **environ):
    path = tmp_path / "settings.yaml"
    path.write_text(text, encoding=encoding)
    return load_settings(path, environ=environ)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_file_loads_with_any_encoding_and_newline(tmp_path, encoding, newline):
    settings = load_yaml(tmp_path, EXAMPLE_YAML.replace("\n", newline), encoding, **VARIABLES)
    call_counts = {
        name: endpoint.debate.count_planned_calls() for name, endpoint in settings.endpoints.items()
    }
    assert call_counts == {"default": 6, "careful": 10, "mixed": 4, "thrifty": 18, "plain": 1}
    assert settings.upstreams["main"].api_key.get_secret_value() == "sk-secret"
    assert settings.keys["team-a"].key.get_secret_value() == "a: {b}"
    assert not settings.endpoints["default"].debate.stop_on_agreement


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("endpoints: {a: {round: 2}}", "endpoints.a.round: unknown key; did you mean rounds?"),
        ("endpoint: {}", "endpoint: unknown key; did you mean endpoints?"),
        ("endpoints: {a: {judge: {modle: x}}}", "endpoints.a.judge.modle: unknown key"),
        ("endpoints: {a: {protocol: direct, rounds: 2}}", "endpoints.a.rounds: unknown key here"),
        ("endpoints: {a: {protocol: pannel}}", "endpoints.a: protocol 'pannel' is not one of"),
        ("endpoints: {a: {rounds: 0}}", "endpoints.a.rounds: "),
        ("endpoints: {a: {agents: 999}}", "endpoints.a.agents: "),
        ("endpoints: {a: {judge: {upstream: x}}}", "endpoints.a: no upstream is named 'x'"),
        ("endpoints: {a: {prompts: {revise: hi}}}", "endpoints.a.prompts.revise: must contain"),
        ("endpoints:\n  a: {}\n  a: {}", "line 3: not valid YAML: the key 'a' appears twice"),
        ("upstreams: {m: {api_key: '${NOPE}'}}", "upstreams.m.api_key: the variable NOPE is not"),
        ("upstreams: {m: {base_url: localhost:80}}", "upstreams.m.base_url: must be a URL"),
        ("upstreams: {m: {apikey: sk-secret}}", "did you mean api_key?"),
        ("upstreams: {m: {api_key: sk-secret", "not valid YAML"),
        ("redis_url: redis://:sk-secret", "redis_url: "),
        ("keys: {a: {key: sk-secret}, b: {key: sk-secret}}", "two callers have the same key"),
        ("keys: {a: {key: ' '}}", "keys.a.key: "),
        ("keys: {a: {key: k, endpoints: [x]}}", "no endpoint is named 'x'"),
        ("keys: {a: {key: 123456}}", "keys.a.key: must be text, so put it in quotes"),
        ("endpoints: {a: {model: 4.10}}", "endpoints.a.model: must be text, so put it in quotes"),
        ("- a", "must be a mapping"),
    ],
)
def test_error_names_file_and_key_but_no_secret(tmp_path, text, message):
    with pytest.raises(SettingsError) as error_info:
        load_yaml(tmp_path, text)
    assert message in str(error_info.value)
    assert "settings.yaml" in str(error_info.value)
    assert "sk-secret" not in str(error_info.value)


def test_yaml_date_is_parsed_as_string(tmp_path):
    settings = load_yaml(tmp_path, "upstreams: {m: {query: {api-version: 2024-10-21}}}")
    assert settings.upstreams["m"].query == {"api-version": "2024-10-21"}


def test_settings_load_from_environment_without_file():
    environ = {"OPENAI_API_KEY": "k", "REDIS_URL": "redis://r", "DEBATE_PROXY_KEY": "c"}
    settings = load_settings(None, model="small", environ=environ)
    assert settings.upstreams["default"].base_url == "https://api.openai.com/v1"
    assert settings.redis_url.get_secret_value() == "redis://r"
    assert settings.keys["default"].key.get_secret_value() == "c"
    default = settings.endpoints["default"].debate
    assert (default.model, default.stop_on_agreement) == ("small", True)
    assert not load_settings(None, environ={}).upstreams


def test_environment_api_key_is_not_applied_to_file_upstreams(tmp_path):
    settings = load_yaml(tmp_path, "upstreams: {m: {base_url: 'http://h/v1'}}", OPENAI_API_KEY="k")
    assert settings.upstreams["m"].api_key is None


@pytest.mark.parametrize("excessive_ttl", ["999999999", ".inf"])
def test_response_ttl_is_capped_at_ten_years(tmp_path, excessive_ttl):
    (path := tmp_path / "settings.yaml").write_text(f"response_ttl_seconds: {excessive_ttl}")
    assert load_settings(path, environ={}).response_ttl_seconds == 10 * 365 * 86400
