"""Open the listening socket."""

import os
import socket
from contextlib import suppress

from middleware.api.streaming import SEND_TIMEOUT_SECONDS
from middleware.errors import ProxyError

BACKLOG = 4096


def open_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except (OSError, OverflowError) as error:
        reason = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
        raise ProxyError(f"Cannot listen on {host}:{port}: {reason}.") from None
    # Accepted sockets inherit this timeout, which closes a connection whose client stops reading.
    with suppress(AttributeError, OSError):
        listener.setsockopt(
            socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(SEND_TIMEOUT_SECONDS * 1e3)
        )
    return listener
