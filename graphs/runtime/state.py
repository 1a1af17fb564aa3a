"""The input and output schemas that every protocol's graph declares."""

from typing_extensions import TypedDict

from graphs.core.models import Json
from graphs.runtime.verdict import Verdict


class DebateInput(TypedDict):
    # A Chat Completions request without `model`, `n`, `stream` or `debate`.
    request: Json


class DebateOutput(TypedDict):
    verdict: Verdict


class DebateState(DebateInput, total=False):
    """The base of each protocol's state. Every value must survive checkpoint serialization."""

    verdict: Verdict
