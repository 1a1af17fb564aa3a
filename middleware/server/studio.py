"""The graph that `langgraph dev` serves: one subgraph for each endpoint of the settings.

It bypasses keys, quotas, the cache and transcripts, and opens no store.
"""

import asyncio
import os
from collections.abc import Iterator
from contextlib import aclosing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any, Self, cast, get_args, get_type_hints
from urllib.parse import quote

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import END, START, StateGraph

from graphs.core.models import ModelError
from graphs.registry import PROTOCOLS, get_review_graph
from graphs.runtime.context import RunContext
from graphs.runtime.execution import DebateGraph, StateUpdate
from graphs.runtime.state import DebateInput, DebateOutput, DebateState
from middleware.errors import ApiError, SettingsError
from middleware.schemas.chat import CHAT_REQUEST
from middleware.schemas.validation import validate_body
from middleware.service.auth import ANONYMOUS_CALLER
from middleware.service.metering import MeteredModelClient
from middleware.service.resolver import RequestResolver
from middleware.settings.loader import load_settings
from middleware.settings.schema import DEFAULT_ENDPOINT, Settings
from middleware.upstream.http import HttpClient
from middleware.upstream.retries import UpstreamRegistry
from middleware.vision.detector import create_detector

_INSTANCE_ID = "studio"


class _FixedAllowlistSerializer(JsonPlusSerializer):
    def with_msgpack_allowlist(self, extra_allowlist: object) -> Self:
        # Extending the allowlist copies the server's checkpointer adapter, which recurses forever.
        return self


async def get_graph() -> DebateGraph:
    """The graph factory in `langgraph.json`, which the server calls for every API request."""
    # `langgraph dev` rejects file reads on the event loop.
    return await asyncio.to_thread(_load_graph, os.environ.get("DEBATE_PROXY_CONFIG"))


def create_checkpointer() -> InMemorySaver:
    """The checkpointer in `langgraph.json`, which deserializes only the graphs' state types.

    The server's own checkpointer ignores allowlists: it logs a warning for each of these types,
    or with `LANGGRAPH_STRICT_MSGPACK` loads them as dictionaries, which breaks a resumed run.
    """
    state_types: set[type] = set()
    for name, entry in PROTOCOLS.items():
        for graph in (entry.graph, get_review_graph(name)):
            _collect_state_types(graph.builder.state_schema, state_types)
    return InMemorySaver(serde=_FixedAllowlistSerializer(allowed_msgpack_modules=state_types))


def _collect_state_types(annotation: object, state_types: set[type]) -> None:
    """Add to `state_types` each class of `graphs` that is reachable from `annotation`."""
    nested_annotations = get_args(annotation)
    if (
        isinstance(annotation, type)
        and annotation.__module__.startswith("graphs.")
        and annotation not in state_types
    ):
        state_types.add(annotation)
        nested_annotations = tuple(get_type_hints(annotation).values())
    for nested_annotation in nested_annotations:
        _collect_state_types(nested_annotation, state_types)


@cache
def _load_graph(config_path: str | None) -> DebateGraph:
    settings = load_settings(Path(config_path) if config_path else None)
    if not settings.upstreams:
        raise SettingsError(
            "No upstream is configured: set DEBATE_PROXY_CONFIG, OPENAI_BASE_URL or OPENAI_API_KEY."
        )
    # LangGraph reserves ":" in node names.
    node_names = {name: quote(name, safe="@") for name in settings.endpoints}

    async def route_by_model(state: DebateInput) -> str:
        with _convert_errors():
            validate_body(CHAT_REQUEST, state["request"])
        return node_names.get(state["request"].get("model", ""), DEFAULT_ENDPOINT)

    builder = StateGraph(DebateState, input_schema=DebateInput, output_schema=DebateOutput)
    for endpoint_name, node_name in node_names.items():
        _add_endpoint_node(builder, node_name, settings, endpoint_name)
        builder.add_edge(node_name, END)
    builder.add_conditional_edges(START, route_by_model, list(node_names.values()))
    graph: DebateGraph = builder.compile(name="debate")
    for _, subgraph in graph.get_subgraphs(recurse=True):
        # The server's `/subgraphs` route fails on `RunContext`, which has no JSON schema.
        cast("DebateGraph", subgraph).context_schema = None
    return graph


def _add_endpoint_node(
    builder: StateGraph[Any, Any, Any, Any], node_name: str, settings: Settings, endpoint_name: str
) -> None:
    endpoint = settings.endpoints[endpoint_name]
    protocol = endpoint.protocol
    subgraph = get_review_graph(protocol) if endpoint.debate.review else PROTOCOLS[protocol].graph

    async def run_endpoint(state: DebateState) -> StateUpdate:
        async with aclosing(HttpClient()) as http_client:
            with _convert_errors():
                resolver = RequestResolver(
                    settings, UpstreamRegistry(settings.upstreams, http_client)
                )
                debate_request = resolver.resolve_request(
                    ANONYMOUS_CALLER, state["request"], endpoint_name, _INSTANCE_ID
                )
                # The default seed is constant, so a resumed run repeats the shuffles of the first.
                context = RunContext(
                    settings=debate_request.endpoint.debate,
                    model_client=MeteredModelClient(debate_request),
                    stream=debate_request.stream,
                    detector=create_detector(endpoint.detector) if endpoint.detector else None,
                )
                # LangGraph displays the nodes of `subgraph` because this closure refers to it.
                output = await subgraph.ainvoke(
                    {"request": debate_request.request}, context=context
                )
        return {"verdict": output["verdict"]}

    builder.add_node(node_name, run_endpoint)


@contextmanager
def _convert_errors() -> Iterator[None]:
    """Raise a `RuntimeError`, because the server hides the messages of other exception classes."""
    try:
        yield
    except (ApiError, ModelError) as error:
        raise RuntimeError(error.message) from error
