"""Renders a playground request as a snippet of settings YAML, curl or Python."""

import asyncio
import json
import pprint
import shlex
import textwrap
from collections.abc import Callable
from urllib.parse import quote

import yaml
from starlette.responses import Response

from graphs.core.models import Json
from graphs.voting.settings import VotingSettings
from middleware.api.http_responses import build_json_response
from middleware.api.request_context import RequestContext
from middleware.errors import ApiError
from middleware.schemas.chat import CHAT_REQUEST
from middleware.schemas.validation import validate_body
from middleware.service.request import DebateRequest

# Prompts, principles and a model spec's `params` are private to the operator, so they are omitted.
_MODEL_SPEC_KEYS = {"model", "upstream", "temperature"}


async def render_snippet(request_context: RequestContext) -> Response:
    """Render the Chat Completions request in the body, in the format that `kind` names."""
    request, body = request_context.request, await request_context.read_json()
    validate_body(CHAT_REQUEST, body)
    debate_request = request_context.resolve_request(body)
    origin = request.headers.get("origin") or str(request.base_url).rstrip("/")
    base_url = f"{origin}/e/{quote(debate_request.endpoint_name, safe='')}/v1"
    renderers: dict[str, Callable[[], str]] = {
        "yaml": lambda: _render_yaml(debate_request),
        "curl": lambda: _render_curl(base_url, body),
        "python": lambda: _render_python(base_url, body),
    }
    if not (renderer := renderers.get(request.path_params["kind"])):
        raise ApiError(404, f"kind must be one of {', '.join(renderers)}.", code="unknown_url")
    return build_json_response({"text": await asyncio.to_thread(renderer)})


def _render_yaml(debate_request: DebateRequest) -> str:
    protocol_settings = debate_request.endpoint.debate
    endpoint_settings: Json = {"protocol": debate_request.endpoint.protocol}
    endpoint_settings |= protocol_settings.model_dump(
        include={"model", "upstream", "rounds"}, exclude_none=True
    )
    if isinstance(protocol_settings, VotingSettings):
        agents = [
            model_spec.model_dump(include=_MODEL_SPEC_KEYS, exclude_none=True)
            for model_spec in protocol_settings.agents
        ]
        endpoint_settings["agents"] = agents if any(agents) else len(agents)
        if protocol_settings.judge:
            endpoint_settings["judge"] = (
                protocol_settings.judge.model_dump(include=_MODEL_SPEC_KEYS, exclude_none=True)
                or True
            )
    if protocol_settings.stops_on_agreement:
        endpoint_settings["stop_on_agreement"] = True
    document = {"endpoints": {debate_request.endpoint_name: endpoint_settings}}
    text = yaml.safe_dump(document, sort_keys=False, allow_unicode=True)
    return f"# Keep any other keys that the endpoint has.\n{text}"


def _render_curl(base_url: str, body: Json) -> str:
    return " \\\n  ".join(
        [
            f"curl {shlex.quote(f'{base_url}/chat/completions')}",
            '-H "Authorization: Bearer $OPENAI_API_KEY"',
            "-H 'Content-Type: application/json'",
            # Pass the body on stdin, because an image or a source can exceed the argument limit.
            f"-d @- <<'JSON'\n{json.dumps(body, ensure_ascii=False, indent=2)}\nJSON\n",
        ]
    )


def _render_python(base_url: str, body: Json) -> str:
    keyword_arguments: Json = {
        key: body[key] for key in ("model", "messages", "max_tokens") if key in body
    }
    if extra_body := {key: value for key, value in body.items() if key not in keyword_arguments}:
        keyword_arguments["extra_body"] = extra_body
    arguments = "".join(
        f"{name}={pprint.pformat(value, sort_dicts=False)},\n"
        for name, value in keyword_arguments.items()
    )
    return (
        "import os\n\nfrom openai import OpenAI\n\n"
        "key = os.getenv('OPENAI_API_KEY', 'unused')\n"
        f"client = OpenAI(base_url={base_url!r}, api_key=key)\n"
        f"reply = client.chat.completions.create(\n{textwrap.indent(arguments, '    ')})\n"
        "print(reply.choices[0].message.content)\n"
    )
