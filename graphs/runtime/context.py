"""The dependencies of one graph run, and the view of them that a node uses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from langgraph.runtime import Runtime

from graphs.answers import ParsedQuestion
from graphs.core.models import Json, ModelClient, ModelRequest, ModelResponse
from graphs.core.reasoning import split_reasoning
from graphs.core.validation import ResponseValidator
from graphs.evidence.detections import Detector
from graphs.runtime.events import Chunk, Event, Turn
from graphs.runtime.human_review import ResumeInput
from graphs.runtime.settings import ProtocolSettings
from graphs.runtime.state import DebateInput

T = TypeVar("T")
SettingsT_co = TypeVar("SettingsT_co", bound=ProtocolSettings, covariant=True)


class RequestCache:
    """Parses a request once for all nodes. The results are not serializable, so are not state."""

    def __init__(self) -> None:
        self._entries: dict[Callable[[Json], Any], tuple[Json, Any]] = {}

    def parse_request(self, parser: Callable[[Json], T], request: Json) -> T:
        if parser not in self._entries or self._entries[parser][0] is not request:
            self._entries[parser] = request, parser(request)
        parsed_request: T = self._entries[parser][1]
        return parsed_request


@dataclass(frozen=True)
class RunContext(Generic[SettingsT_co]):
    """The `context` of a LangGraph run: everything a graph needs besides its input."""

    settings: SettingsT_co
    model_client: ModelClient
    # Seeds every shuffle and random draw, so that a recorded debate replays with the same calls.
    seed: int = 0
    # Emit the final response as `Chunk` events where the protocol allows it.
    stream: bool = False
    # Continue a paused debate from its stored state, with the reviewer's action.
    resume_input: ResumeInput | None = None
    detector: Detector | None = None
    # Runs on the same request may share this, so that each response is parsed once.
    shared_question: ParsedQuestion | None = None
    # The model of every role for which the settings name none.
    default_model: str | None = None
    # The protocol runs as a cascade stage, and another stage follows if its verdict is rejected.
    can_escalate: bool = False
    # The responses of the previous cascade stage.
    prior_responses: Sequence[ModelResponse] = ()
    request_cache: RequestCache = field(default_factory=RequestCache)

    def bind_request(self, request: Json, emit: Callable[[Event], None]) -> "Context[SettingsT_co]":
        return Context(**{**vars(self), "request": request, "emit": emit})


@dataclass(frozen=True, kw_only=True)
class Context(RunContext[SettingsT_co]):
    """A `RunContext` bound to the request in the graph's state and to its event stream."""

    request: Json
    emit: Callable[[Event], None]

    @property
    def question(self) -> ParsedQuestion:
        return self.shared_question or self.request_cache.parse_request(
            ParsedQuestion, self.request
        )

    @property
    def validator(self) -> ResponseValidator:
        return self.request_cache.parse_request(ResponseValidator, self.request)

    def forward_chunk(self, chunk: Json) -> None:
        self.emit(Chunk(chunk))

    def emit_turn(
        self, model_request: ModelRequest, response: ModelResponse, **overrides: Any
    ) -> Turn:
        """Emit the `Turn` of a completed call. `overrides` replace fields taken from `response`."""
        thinking, text = split_reasoning(response.message)
        fields = {
            "content": text or response.message.get("refusal") or "",
            "thinking": thinking,
            "tool_calls": response.message.get("tool_calls") or [],
            "model": response.response_metadata.get("model"),
            "prompt_tokens": response.usage.get("prompt_tokens", 0),
            "completion_tokens": response.usage.get("completion_tokens", 0),
            "seconds": round(response.seconds, 3),
            **overrides,
        }
        turn = Turn(model_request.round, model_request.role, model_request.agent, **fields)
        self.emit(turn)
        return turn


def get_context(
    state: DebateInput, runtime: Runtime[RunContext[SettingsT_co]]
) -> Context[SettingsT_co]:
    """Return the `Context` of a node. Its events go to LangGraph's `custom` stream."""
    return runtime.context.bind_request(state["request"], runtime.stream_writer)
