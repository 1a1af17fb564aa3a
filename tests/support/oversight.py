"""Model scripts and helpers for the oversight protocols."""

import re

from tests.support.models import run_debate

POSITIONS = ["Paris", "Lyon"]
SOURCE = "Mira took the night train to Paris. The locker code was ZEBRA-7741."
QUESTION = {"messages": [{"role": "user", "content": "Where did Mira go?"}]}


def get_prompt(model_request):
    """Return the last message's text of a `ModelRequest`, or of a request to the upstream."""
    content = model_request.body["messages"][-1]["content"]
    return content if isinstance(content, str) else content[-1]["text"]


def make_judge_response(position, model_request, confidence=90):
    label = re.search(
        rf'<answer id="(\w+)">{re.escape(position)}</answer>', get_prompt(model_request)
    )[1]
    return f"Reason: It has the evidence.\nWinner: {label}\nConfidence: {confidence}%"


def make_script_favoring(position, argument="She took <quote>the night train</quote>."):
    """Return a script whose judge selects `position`, and whose debaters return `argument`."""

    def generate_response(model_request):
        if model_request.role in ("judge", "rater", "protagonist"):
            return make_judge_response(position, model_request)
        return argument(model_request) if callable(argument) else argument

    return generate_response


async def run_oversight_debate(script, protocol="adversarial", request=None, **settings):
    settings = {"positions": POSITIONS, "source": SOURCE, **settings}
    return await run_debate(script, protocol, {**QUESTION, **(request or {})}, **settings)


def filter_calls(model_client, *roles):
    return [model_request for model_request in model_client.calls if model_request.role in roles]


def filter_turns(model_client, *roles):
    return [
        event for event in model_client.events if hasattr(event, "content") and event.role in roles
    ]
