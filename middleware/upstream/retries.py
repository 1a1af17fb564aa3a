"""The registry of upstream clients, and the service's only retry and fallback logic."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Mapping
from typing import Self, TypeVar

from graphs.core.models import ModelError
from middleware.settings.schema import Upstream
from middleware.upstream.client import UpstreamClient
from middleware.upstream.error_rules import allows_fallback, is_transient
from middleware.upstream.http import HttpClient

T = TypeVar("T")

_INITIAL_BACKOFF_SECONDS = 0.25


class UpstreamRegistry:
    def __init__(
        self,
        settings: Mapping[str, Upstream],
        http_client: HttpClient,
        previous: Self | None = None,
    ) -> None:
        self.clients = {
            name: UpstreamClient(name, upstream, http_client, is_default=index == 0)
            for index, (name, upstream) in enumerate(settings.items())
        }
        self.default = next(iter(self.clients.values()))
        # After a reload, in-flight calls still count against an unchanged `max_concurrency`.
        for name, previous_client in previous.clients.items() if previous else ():
            client = self.clients.get(name)
            if (
                client
                and client.settings.max_concurrency == previous_client.settings.max_concurrency
            ):
                client.semaphore = previous_client.semaphore

    def get_client(self, name: str | None) -> UpstreamClient:
        if name and name not in self.clients:
            # Happens only when a paused debate resumes under changed settings.
            raise ModelError(
                503, f"The upstream {name!r} is not configured.", code="upstream_removed"
            )
        return self.clients[name] if name else self.default

    async def call_with_fallbacks(
        self,
        primary: UpstreamClient,
        model: str,
        attempt: Callable[[UpstreamClient, str], Awaitable[T]],
        can_retry: Callable[[], bool] = lambda: True,
    ) -> T:
        """Run `attempt` on `primary`, then on its fallbacks. If all fail, raise the first error."""
        errors = []
        routes = [(primary, model)]
        routes += [
            (self.clients[fallback.upstream], fallback.model or model)
            for fallback in primary.settings.fallbacks
        ]
        for upstream, route_model in routes:
            try:
                return await _call_with_retries(
                    upstream, upstream.settings.model or route_model, attempt, can_retry
                )
            except ModelError as error:
                errors.append(error)
                if not (can_retry() and allows_fallback(errors[0])):
                    break
        raise errors[0]


async def _call_with_retries(
    upstream: UpstreamClient,
    model: str,
    attempt: Callable[[UpstreamClient, str], Awaitable[T]],
    can_retry: Callable[[], bool],
) -> T:
    retry_count = 0
    while True:
        try:
            async with upstream.semaphore:
                return await attempt(upstream, model)
        except ModelError as error:
            retry_after = error.retry_after or 0
            # A Retry-After above `max_retry_wait_seconds` is passed to the client instead.
            error.app_may_retry = retry_after > upstream.settings.max_retry_wait_seconds
            is_exhausted = retry_count == upstream.settings.retries
            if is_exhausted or error.app_may_retry or not (is_transient(error) and can_retry()):
                raise
        backoff_seconds = min(
            _INITIAL_BACKOFF_SECONDS * 2**retry_count, upstream.settings.max_retry_wait_seconds
        )
        await asyncio.sleep(retry_after + backoff_seconds * random.uniform(0.5, 1))
        retry_count += 1
