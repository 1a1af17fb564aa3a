"""Shut the server down without losing a request."""

import asyncio
import logging
import selectors
import socket
import time
from collections.abc import Callable

import uvicorn

from middleware.server.listener import BACKLOG

# At shutdown, an open connection gets this long to deliver a request that is in transit.
LAME_DUCK_SECONDS = 1

_BACKLOG_TIMEOUT_SECONDS = 10

log = logging.getLogger("debate.server")


class DrainingServer(uvicorn.Server):
    """Closes the listener before uvicorn's lame-duck period, instead of after it.

    A client can safely retry a refused connection. uvicorn alone accepts connections until the
    period ends, and then closes those whose request it has not yet read.
    """

    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        # Called once the listener is closed.
        self.on_drain: Callable[[], None] = lambda: None

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for listener in sockets or []:
            await _wait_for_empty_backlog(listener)
        for server in self.servers:
            server.close()
        for listener in sockets or []:
            listener.close()
        log.info("draining")
        self.on_drain()
        await super().shutdown()


async def _wait_for_empty_backlog(listener: socket.socket) -> None:
    """Let the server accept the queued connections, which closing `listener` would reset."""
    with selectors.DefaultSelector() as selector:
        selector.register(listener, selectors.EVENT_READ)
        if not selector.select(0):
            return
        # Queued connections stay queued, and new ones cannot keep the queue from emptying.
        listener.listen(0)
        deadline = time.monotonic() + _BACKLOG_TIMEOUT_SECONDS
        while selector.select(0) and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0)
        # Other workers may still be serving on this socket.
        listener.listen(BACKLOG)
