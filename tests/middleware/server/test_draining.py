"""Shutdown with connections that the server has not yet accepted."""

import asyncio
import socket
from contextlib import ExitStack, nullcontext

import uvicorn
from starlette.responses import Response

from middleware.server.draining import LAME_DUCK_SECONDS, DrainingServer
from middleware.server.listener import BACKLOG, open_listener

CLIENT_COUNT = 100


class ImmediateShutdownServer(DrainingServer):
    """Starts its shutdown before it has accepted any connection."""

    def capture_signals(self):
        return nullcontext()

    async def main_loop(self):
        pass


def test_connections_queued_at_shutdown_are_answered():
    config = uvicorn.Config(
        Response("ok"),
        lifespan="off",
        ws="none",
        log_config=None,
        backlog=BACKLOG,
        timeout_lame_duck=LAME_DUCK_SECONDS,
    )
    with open_listener("127.0.0.1", 0) as listener, ExitStack() as stack:
        clients = [
            stack.enter_context(socket.create_connection(listener.getsockname(), timeout=30))
            for _ in range(CLIENT_COUNT)
        ]
        for client in clients:
            client.sendall(b"GET / HTTP/1.1\r\nhost: localhost\r\n\r\n")
        with asyncio.Runner(loop_factory=config.get_loop_factory()) as runner:
            runner.run(ImmediateShutdownServer(config).serve([listener]))
        assert {client.recv(12) for client in clients} == {b"HTTP/1.1 200"}
