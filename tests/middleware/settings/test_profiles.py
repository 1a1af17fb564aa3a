import copy
import itertools
import json

import pytest
from aiohttp import web

from middleware.settings.profiles import PROFILES, resolve_profile
from tests.support.proxy import QUESTION, get_streamed_text, parse_events
from tests.support.upstream import make_chunk, make_error_response, make_tool_call, send_events

TOOLS = [{"type": "function", "function": {"name": name}} for name in ("a", "b")]
SCHEMA = {"type": "object", "required": ["city"]}
RESPONSE_FORMAT = {"type": "json_schema", "json_schema": {"name": "place", "schema": SCHEMA}}
REASONING_MESSAGE = {
    "role": "assistant",
    "content": "Hi",
    "refusal": None,
    "reasoning_content": "Hm",
}


def adapt_request(name, **fields):
    body = {"model": "m", "messages": QUESTION, **fields}
    original_body = copy.deepcopy(body)
    adapted_body = PROFILES[name].adapt_request(body)
    assert body == original_body, "agents share the request"
    return adapted_body


@pytest.mark.parametrize(
    ("base_url", "name", "path"),
    [
        ("https://api.openai.com/v1", "openai", ""),
        ("https://mine.openai.azure.com", "azure", "/openai/v1"),
        ("https://mine.openai.azure.com/openai/deployments/d", "azure", ""),
        ("http://localhost:11434", "ollama", "/v1"),
        ("https://api.anthropic.com/v1/", "anthropic", ""),
        ("https://generativelanguage.googleapis.com", "gemini", "/v1beta/openai"),
        ("https://api.deepseek.com", "deepseek", ""),
        ("https://api.groq.com/openai/v1", "groq", ""),
        ("https://openrouter.ai", "openrouter", "/api/v1"),
        ("https://api.mistral.ai", "mistral", "/v1"),
        ("https://api.x.ai", "xai", "/v1"),
        ("https://api.together.xyz/v1", "together", ""),
        ("https://bedrock-runtime.us-west-2.amazonaws.com", "bedrock", "/openai/v1"),
        ("https://bedrock-mantle.us-east-1.api.aws/v1", "bedrock", ""),
        ("https://us-central1-aiplatform.googleapis.com/v1/projects/p", "vertex", ""),
        ("https://dashscope-intl.aliyuncs.com", "dashscope", "/compatible-mode/v1"),
        ("http://localhost:1234", "lmstudio", "/v1"),
        ("https://notopenrouter.ai/v1", "generic", ""),
    ],
)
def test_base_url_selects_profile_and_default_path(base_url, name, path):
    assert resolve_profile(None, base_url) is PROFILES[name]
    assert PROFILES[name].complete_url(base_url) == base_url + path


@pytest.mark.parametrize("name", PROFILES)
def test_plain_request_is_unchanged_except_for_null_fields(name):
    assert adapt_request(name, stop=None) == {"model": "m", "messages": QUESTION}


@pytest.mark.parametrize(
    ("name", "fields", "expected_fields"),
    [
        ("generic", {"seed": 1, "top_k": 2}, {"seed": 1, "top_k": 2}),
        ("openai", {"max_tokens": 5}, {"max_completion_tokens": 5}),
        ("openai", {"max_completion_tokens": 9, "max_tokens": 5}, {"max_completion_tokens": 9}),
        ("ollama", {"max_completion_tokens": 5}, {"max_tokens": 5}),
        ("deepseek", {"max_completion_tokens": 5}, {"max_tokens": 5}),
        ("gemini", {"seed": 1, "store": False, "novel": 1, "top_p": 1}, {"top_p": 1}),
        ("gemini", {"service_tier": "flex"}, {"service_tier": "flex"}),
        ("azure", {"max_tokens": 5}, {"max_completion_tokens": 5}),
        ("together", {"max_completion_tokens": 5}, {"max_tokens": 5}),
        ("xai", {"presence_penalty": 1, "stop": "."}, {"stop": "."}),
        (
            "mistral",
            {"max_completion_tokens": 5, "store": False, "seed": 1, "user": "u"},
            {"max_tokens": 5, "random_seed": 1},
        ),
        ("groq", {"logprobs": True, "prompt_cache_options": {}, "seed": 1}, {"seed": 1}),
        ("anthropic", {"seed": 1, "thinking": {}}, {"thinking": {}}),
    ],
)
def test_request_fields_are_renamed_or_dropped(name, fields, expected_fields):
    assert adapt_request(name, **fields) == {"model": "m", "messages": QUESTION, **expected_fields}


@pytest.mark.parametrize(
    ("name", "message", "extra_fields"),
    [
        ("openai", REASONING_MESSAGE, {}),
        ("vllm", REASONING_MESSAGE, {"reasoning": "Hm", "reasoning_content": "Hm"}),
        ("groq", {**REASONING_MESSAGE, "name": "bot", "reasoning": "Hm"}, {}),
        ("gemini", {**REASONING_MESSAGE, "extra_content": {"a": 1}}, {"extra_content": {"a": 1}}),
        ("deepseek", REASONING_MESSAGE, {"reasoning_content": "Hm"}),
        ("deepseek", {"role": "assistant", "content": "Hi"}, {"reasoning_content": ""}),
        ("vllm", {"role": "developer", "content": "Hi"}, {"role": "system"}),
    ],
)
def test_message_fields_are_copied_defaulted_or_dropped(name, message, extra_fields):
    expected = {"role": "assistant", "content": "Hi", **extra_fields}
    assert adapt_request(name, messages=[message])["messages"] == [expected]


def test_named_tool_choice_is_emulated_by_filtering_tools():
    allowed_tools_choice = {
        "type": "allowed_tools",
        "allowed_tools": {"mode": "auto", "tools": TOOLS[1:]},
    }
    for choice, mode in ((TOOLS[1], "required"), (allowed_tools_choice, "auto")):
        adapted_body = adapt_request("llama.cpp", tools=TOOLS, tool_choice=choice)
        assert (adapted_body["tools"], adapted_body["tool_choice"], adapted_body["messages"]) == (
            TOOLS[1:],
            mode,
            QUESTION,
        )


def test_unsupported_tool_choice_adds_instruction_or_removes_tools():
    adapted_body = adapt_request("ollama", tools=TOOLS, tool_choice=TOOLS[0])
    assert (adapted_body["tools"], adapted_body["messages"][:-1]) == (TOOLS[:1], QUESTION)
    assert adapt_request("ollama", tools=TOOLS, tool_choice="none").keys() == {"model", "messages"}
    assert adapt_request("ollama", tools=TOOLS, tool_choice="auto") == adapt_request(
        "ollama", tools=TOOLS
    )


@pytest.mark.parametrize(
    ("name", "expected_format"), [("anthropic", None), ("deepseek", {"type": "json_object"})]
)
def test_unsupported_json_schema_is_appended_as_instruction(name, expected_format):
    adapted_body = adapt_request(name, response_format=RESPONSE_FORMAT)
    assert (adapted_body.get("response_format"), adapted_body["messages"][:-1]) == (
        expected_format,
        QUESTION,
    )
    assert '"required":["city"]' in adapted_body["messages"][-1]["content"]
    prefill = [*QUESTION, {"role": "assistant", "content": "{"}]
    assert (
        adapt_request(name, response_format=RESPONSE_FORMAT, messages=prefill)["messages"][-1][
            "content"
        ]
        == "{"
    )


async def test_azure_receives_api_key_header_and_api_version(start_proxy, upstream):
    main = {"profile": "azure", "api_key": "k", "query": {"api-version": "2024-10-21"}}
    await (await start_proxy({"protocol": "direct"}, main=main)).post_chat()
    (call,) = upstream.received
    assert (call.headers["api-key"], call.headers.get("authorization")) == ("k", None)
    assert call.request.query == {"api-version": "2024-10-21"}


async def test_deepseek_receives_reasoning_content_on_proxy_messages(start_proxy, upstream):
    def require_reasoning_content(call):
        turns = [message for message in call.body["messages"] if message["role"] == "assistant"]
        if not all("reasoning_content" in turn for turn in turns):
            return make_error_response(400)
        return {"tool_calls": [make_tool_call("a")]}

    upstream.script = require_reasoning_content
    proxy = await start_proxy({"judge": True}, main={"profile": "deepseek"})
    assert not (await proxy.post_chat(tools=TOOLS)).json()["debate"]["degraded"]


async def test_gemini_error_in_list_body_is_parsed(start_proxy, upstream):
    body = [{"error": {"code": 400, "message": "Unknown name.", "status": "INVALID_ARGUMENT"}}]
    upstream.script = lambda call: web.json_response(body, status=400)
    response = await (await start_proxy(main={"profile": "gemini"})).post_chat()
    assert (response.status_code, response.json()["error"]["message"]) == (400, "Unknown name.")


async def test_openrouter_embedded_error_and_stream_comments_are_handled(start_proxy, upstream):
    proxy = await start_proxy({"protocol": "direct"}, main={"profile": "openrouter"})
    upstream.script = lambda call: web.json_response({"error": {"code": 402, "message": "Pay."}})
    assert (await proxy.post_chat()).status_code == 402
    events = [b": OPENROUTER PROCESSING\n\n", make_chunk("stop", content="42"), "[DONE]"]
    upstream.script = lambda call: send_events(call.request, events)
    text = (await proxy.post_chat(stream=True)).text
    assert (get_streamed_text(parse_events(text)), "PROCESSING" in text) == ("42", False)


async def test_nonconforming_response_is_normalized_to_schema(start_proxy, upstream):
    call = {"function": {"name": "a", "arguments": {"x": 1}}}
    message = {"tool_calls": [call], "annotations": None, "function_call": None}
    choice = {"message": message, "finish_reason": "STOP", "logprobs": {"content": []}}
    completion = {"choices": [choice], "service_tier": "on_demand", "system_fingerprint": None}
    upstream.script = lambda call: web.json_response(completion)
    (normalized_choice,) = (await (await start_proxy()).post_chat(tools=TOOLS)).json()["choices"]
    assert normalized_choice["finish_reason"] == "tool_calls"
    assert json.loads(normalized_choice["message"]["tool_calls"][0]["function"]["arguments"]) == {
        "x": 1
    }


TOOL_LOOP = [
    *QUESTION,
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [make_tool_call("a"), make_tool_call("b", "call_2")],
    },
    {"role": "tool", "tool_call_id": "call_1", "content": "six"},
    {"role": "tool", "tool_call_id": "call_2", "content": "seven"},
]
OVERSIGHT = {"protocol": "constitution", "principles": ["Be polite."]}


@pytest.mark.parametrize("mode", ["auto", "none"])
async def test_tool_choice_object_is_treated_as_its_mode(start_proxy, upstream, mode):
    response = await (await start_proxy()).post_chat(tools=TOOLS, tool_choice={"type": mode})
    assert not response.json()["debate"]["degraded"]
    assert [body["tool_choice"] for body in upstream.bodies] == [mode] * 3


@pytest.mark.parametrize("name", ["vllm", "sglang", "lmstudio", "llama.cpp", "mistral"])
def test_system_and_developer_messages_are_merged(name):
    messages = [
        {"role": "system", "content": "A"},
        {"role": "developer", "content": [{"type": "text", "text": "B"}]},
        *QUESTION,
        {"role": "developer", "content": "C"},
    ]
    assert adapt_request(name, messages=messages)["messages"] == [
        {"role": "system", "content": "A\n\nB\n\nC"},
        *QUESTION,
    ]


async def test_responses_instructions_and_developer_item_are_one_message(start_proxy, upstream):
    proxy = await start_proxy({"protocol": "direct"}, main={"profile": "vllm"})
    items = [{"role": "developer", "content": "B"}, *QUESTION]
    await proxy.http.post("/v1/responses", json={"model": "m", "instructions": "A", "input": items})
    assert upstream.bodies[0]["messages"] == [{"role": "system", "content": "A\n\nB"}, *QUESTION]


def test_lmstudio_receives_json_object_as_schema():
    body = adapt_request("lmstudio", response_format={"type": "json_object"})
    assert body["response_format"]["json_schema"]["schema"] == {"type": "object"}


@pytest.mark.parametrize(("profile", "rejected_count"), [("dashscope", 0), ("generic", 1)])
async def test_stream_only_backend_serves_debate(start_proxy, upstream, profile, rejected_count):
    upstream.script = lambda call: (
        "It is 42."
        if call.body.get("stream")
        else make_error_response(400, "This model only support stream mode.")
    )
    proxy = await start_proxy(main={"profile": profile}, endpoints={"one": {"protocol": "direct"}})
    assert (await proxy.post_chat("/e/one/v1")).json()["usage"]["total_tokens"] == 15
    chunks = parse_events((await proxy.post_chat(stream=True)).text)
    assert (get_streamed_text(chunks), chunks[-1]["debate"]["degraded"]) == ("It is 42.", False)
    assert sum("stream" not in body for body in upstream.bodies) == rejected_count


async def test_mistral_receives_prefix_only_on_last_message(start_proxy, upstream):
    proxy = await start_proxy({"rounds": 2}, main={"profile": "mistral"})
    await proxy.post_chat(
        messages=[*QUESTION, {"role": "assistant", "content": "It", "prefix": True}]
    )
    assert [message.get("prefix") for message in upstream.bodies[-1]["messages"]] == [
        None,
        None,
        None,
        True,
    ]


async def test_mistral_receives_valid_tool_history_in_oversight(start_proxy, upstream):
    proxy = await start_proxy(OVERSIGHT, main={"profile": "mistral"})
    await proxy.post_chat(messages=TOOL_LOOP, tools=TOOLS)
    assert len(upstream.bodies) > 1
    for body in upstream.bodies:
        roles = [message["role"] for message in body["messages"]]
        assert ("tool", "user") not in itertools.pairwise(roles)
    _, assistant_message, *results = upstream.bodies[0]["messages"]
    call_ids = [call["id"] for call in assistant_message["tool_calls"]]
    assert call_ids == [result["tool_call_id"] for result in results]
    assert len(set(call_ids)) == 2
    assert all(len(call_id) == 9 and call_id.isalnum() for call_id in call_ids)


async def test_bedrock_receives_tool_history_as_text_without_tools(start_proxy, upstream):
    proxy = await start_proxy(OVERSIGHT, main={"profile": "bedrock"})
    await proxy.post_chat(messages=TOOL_LOOP, tools=TOOLS)
    assert upstream.bodies[0]["messages"] == TOOL_LOOP
    critic_body = upstream.bodies[1]
    assert "tools" not in critic_body
    assert "seven" in str(critic_body["messages"])
    for message in critic_body["messages"]:
        assert message.keys() == {"role", "content"}
        assert message["role"] != "tool"


@pytest.mark.parametrize(
    ("name", "model", "signature", "expected_signature"),
    [
        ("gemini", "gemini-3-pro", None, "skip_thought_signature_validator"),
        ("vertex", "google/gemini-3-pro", None, "skip_thought_signature_validator"),
        ("gemini", "gemini-3-pro", "real", "real"),
        ("gemini", "gemini-2.5-pro", None, None),
        ("vertex", "meta/llama-4", None, None),
    ],
)
def test_unsigned_tool_call_gets_placeholder_for_gemini_3(
    name, model, signature, expected_signature
):
    def build_messages(thought_signature):
        messages = copy.deepcopy(TOOL_LOOP)
        if thought_signature:
            extra_content = {"google": {"thought_signature": thought_signature}}
            messages[1]["tool_calls"][0]["extra_content"] = extra_content
        return messages

    body = adapt_request(name, model=model, messages=build_messages(signature))
    assert body["messages"] == build_messages(expected_signature)


@pytest.mark.parametrize("repetitions", [1, 50])
async def test_ollama_revision_has_question_in_last_message(start_proxy, upstream, repetitions):
    question = "What is 6 times 7? " * repetitions
    proxy = await start_proxy({"rounds": 2}, main={"profile": "ollama"})
    await proxy.post_chat(messages=[{"role": "user", "content": question}])
    last_content = upstream.bodies[-1]["messages"][-1]["content"]
    assert "<draft>" in last_content
    assert last_content.count(question) == 1
