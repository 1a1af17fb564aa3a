"""Real clients, with only the base URL changed, through Chat Completions and Responses.

The upstream is scripted. To use a real server, set LIVE_BASE_URL and LIVE_MODEL, and optionally
LIVE_PROFILE and LIVE_API_KEY.
"""

import asyncio
import json
import os
import sys
from pathlib import Path

import openai
import pydantic
import pytest

from tests.support.programs import clean_environment, require_executable
from tests.support.upstream import make_tool_call

CLIENTS_DIRECTORY = Path(__file__).parent
LIVE_BASE_URL = os.environ.get("LIVE_BASE_URL")
MODEL = os.environ.get("LIVE_MODEL", "m")
QUESTION = "What is the weather in Oslo?"
TYPED_QUESTION = "Which city is the capital of Norway?"
# A small model may call a tool on every turn, so each tool loop is bounded.
MAX_TURNS = 3

pytestmark = pytest.mark.timeout(300 if LIVE_BASE_URL else 120)
parametrize_api = pytest.mark.parametrize("api", ["chat", "responses"])


class Location(pydantic.BaseModel):
    city: str


def generate_reply(call):
    body = call.body
    has_reasoning = "tools" in body or "reasoning_effort" in body
    reasoning = {"reasoning_content": "Let me see."} if has_reasoning else {}
    tool_result_count = sum(message["role"] == "tool" for message in body["messages"])
    function = body["tools"][0]["function"] if body.get("tools") else None
    # Like a small model, call `get_weather` whenever it is offered.
    if function and (function["name"] == "get_weather" or not tool_result_count):
        (argument,) = function["parameters"]["required"]
        call = make_tool_call(function["name"], f"call_{tool_result_count}", **{argument: "Oslo"})
        return {**reasoning, "tool_calls": [call]}
    return {**reasoning, "content": '{"city": "Oslo"}' if "response_format" in body else "Sunny."}


@pytest.fixture
async def base_url(start_proxy, upstream):
    upstream.script = generate_reply
    if not LIVE_BASE_URL:
        return (await start_proxy({})).url + "/v1"
    main = {"base_url": LIVE_BASE_URL, "model": MODEL, "profile": os.environ.get("LIVE_PROFILE")}
    # Small models produce long replies, and ignore tools at a high temperature.
    model_spec = {"params": {"max_tokens": 60}, "temperature": 0.1}
    endpoint = {"agents": [model_spec, model_spec], "stop_on_agreement": True}
    proxy = await start_proxy(endpoint, main={**main, "api_key": os.environ.get("LIVE_API_KEY")})
    return proxy.url + "/v1"


@pytest.fixture
async def sdk(base_url):
    async with openai.AsyncOpenAI(base_url=base_url, api_key="unused", max_retries=0) as client:
        yield client


@pytest.fixture
def weather():
    """A tool function. Teardown asserts that it was called for Oslo."""
    cities = []

    def get_weather(city: str) -> str:
        """Get the weather in a city."""
        cities.append(city)
        return "Sunny"

    get_weather.cities = cities
    yield get_weather
    assert cities, "The model never called its tool."
    assert all("Oslo" in city for city in cities)


async def run_json_command(*command, **variables):
    process = await asyncio.create_subprocess_exec(
        *command, env=clean_environment(**variables), stdout=asyncio.subprocess.PIPE
    )
    try:
        output, _ = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    assert output, f"It exited with status {process.returncode}."
    return json.loads(output)


async def test_openai_for_python_chat(sdk, weather):
    messages = [{"role": "user", "content": QUESTION}]
    tools = [
        openai.pydantic_function_tool(Location, name="get_weather", description=weather.__doc__)
    ]
    async with sdk.chat.completions.stream(model=MODEL, messages=messages, tools=tools) as stream:
        message = (await stream.get_final_completion()).choices[0].message
    messages.append(message)
    for call in message.tool_calls:
        result = weather(call.function.parsed_arguments.city)
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    typed_result = await sdk.chat.completions.parse(
        model=MODEL, messages=messages, response_format=Location
    )
    assert isinstance(typed_result.choices[0].message.parsed, Location)


async def test_openai_for_python_responses(sdk, weather):
    tools = [
        openai.pydantic_function_tool(Location, name="get_weather", description=weather.__doc__)
    ]
    async with sdk.responses.stream(model=MODEL, input=QUESTION, tools=tools) as stream:
        first = await stream.get_final_response()
    results = [
        {
            "type": "function_call_output",
            "call_id": call.call_id,
            "output": weather(call.parsed_arguments.city),
        }
        for call in first.output
        if call.type == "function_call"
    ]
    typed_result = await sdk.responses.parse(
        model=MODEL, input=results, previous_response_id=first.id, text_format=Location
    )
    assert isinstance(typed_result.output_parsed, Location)


@pytest.mark.optional_dependency(CLIENTS_DIRECTORY / "node_modules/openai")
async def test_openai_for_node(base_url):
    variables = {"OPENAI_BASE_URL": base_url, "OPENAI_API_KEY": "unused", "MODEL": MODEL}
    result = await run_json_command(
        require_executable("node"), CLIENTS_DIRECTORY / "node_app.mjs", **variables
    )
    assert set(result["cities"]) == {"Oslo"}
    assert all(result["texts"])


@parametrize_api
@pytest.mark.optional_dependency("langchain_openai")
async def test_langchain(base_url, weather, api):
    from langchain_core.tools import tool
    from langchain_openai import ChatOpenAI

    async with openai.DefaultAsyncHttpxClient() as http:
        model = ChatOpenAI(
            model=MODEL,
            base_url=base_url,
            api_key="unused",
            use_responses_api=api == "responses",
            http_async_client=http,
        )
        first, *other_chunks = [
            part async for part in model.bind_tools([tool(weather)]).astream(QUESTION)
        ]
        message = sum(other_chunks, first)
        results = [tool(weather).invoke(call) for call in message.tool_calls]
        assert (await model.ainvoke([QUESTION, message, *results])).text
        assert isinstance(
            await model.with_structured_output(Location).ainvoke(TYPED_QUESTION), Location
        )


@parametrize_api
@pytest.mark.optional_dependency("pydantic_ai")
async def test_pydantic_ai(sdk, weather, api):
    from pydantic_ai import Agent, NativeOutput, Tool, UsageLimits
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model_class = OpenAIChatModel if api == "chat" else OpenAIResponsesModel
    model = model_class(MODEL, provider=OpenAIProvider(openai_client=sdk))

    async def offer_until_called(context, definition):
        return None if weather.cities else definition

    agent = Agent(model, tools=[Tool(weather, prepare=offer_until_called)])
    limits = UsageLimits(request_limit=MAX_TURNS)
    async with agent.run_stream(QUESTION, usage_limits=limits) as stream:
        assert await stream.get_output()
    typed_result = await Agent(model, output_type=NativeOutput(Location)).run(TYPED_QUESTION)
    assert isinstance(typed_result.output, Location)


@parametrize_api
@pytest.mark.optional_dependency("agents")
async def test_openai_agents(sdk, weather, api):
    import agents

    agents.set_tracing_disabled(True)
    model_class = (
        agents.OpenAIChatCompletionsModel if api == "chat" else agents.OpenAIResponsesModel
    )
    agent = agents.Agent("helper", model=model_class(MODEL, sdk))
    tool = agents.function_tool(weather, is_enabled=lambda *_: not weather.cities)
    result = agents.Runner.run_streamed(agent.clone(tools=[tool]), QUESTION, max_turns=MAX_TURNS)
    assert "raw_response_event" in [event.type async for event in result.stream_events()]
    assert result.final_output
    typed_result = await agents.Runner.run(
        agent.clone(output_type=Location), TYPED_QUESTION, max_turns=1
    )
    assert isinstance(typed_result.final_output, Location)


@pytest.mark.timeout(900 if LIVE_BASE_URL else 120)
@pytest.mark.parametrize("api", ["openai-chat", "open-responses"])
@pytest.mark.optional_dependency("llm_comply")
async def test_llm_comply(base_url, api):
    command = Path(sys.executable).with_name("llm-comply")
    # llm-comply skips its reasoning tests unless the name is that of a reasoning model.
    model = MODEL if LIVE_BASE_URL else "gpt-5"
    report = await run_json_command(
        command,
        "--format",
        api,
        "-u",
        base_url,
        "-k",
        "x",
        "-m",
        model,
        "--timeout",
        "300",
        "--json",
    )
    failed = {test["id"]: test for test in report["results"] if test["status"] == "failed"}
    if LIVE_BASE_URL:
        # The model may not accept images.
        failed = {name: test for name, test in failed.items() if "image" not in name}
    print(report["summary"])
    assert not failed
    assert report["summary"]["passed"] >= 7
