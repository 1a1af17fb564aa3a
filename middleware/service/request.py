"""A request resolved against the settings, with everything needed to run its debate."""

from dataclasses import dataclass

from graphs.core.models import Json
from middleware.schemas.result import DebateSummary
from middleware.service.auth import Caller
from middleware.settings.endpoint import Endpoint
from middleware.settings.schema import Settings
from middleware.upstream.client import ForwardingInfo
from middleware.upstream.retries import UpstreamRegistry


@dataclass(frozen=True, slots=True)
class DebateRequest:
    caller: Caller
    endpoint_name: str
    # With the request's overrides applied.
    endpoint: Endpoint
    # A hash of the endpoint's and upstreams' settings, for the cache key.
    endpoint_digest: str
    # The settings when the request arrived. A reload does not affect them.
    settings: Settings
    upstreams: UpstreamRegistry
    forwarding_info: ForwardingInfo
    # The Chat Completions request for the graph, and the request's `debate` object.
    request: Json
    overrides: Json
    # The default for a `ModelSpec` without `model`.
    model: str | None
    choice_count: int = 1
    stream: bool = False
    reads_cache: bool = True
    writes_cache: bool = True
    keeps_transcript: bool = True
    # The app polls for a human verdict (`Prefer: respond-async`) instead of waiting.
    responds_async: bool = False
    # A background debate: the app has already received a response.
    is_shadow: bool = False
    # Set if this background debate runs a cascade's last stage, to verify an early answer.
    verified_debate: DebateSummary | None = None
    traceparent: str | None = None

    @property
    def is_deterministic(self) -> bool:
        """True if the request asks for deterministic sampling."""
        return self.request.get("temperature") == 0 or "seed" in self.request

    @property
    def model_name(self) -> str:
        """The `model` to report before an upstream has responded."""
        upstream = self.upstreams.clients.get(
            self.endpoint.debate.upstream or "", self.upstreams.default
        )
        return upstream.settings.model or self.model or self.endpoint_name
