"""Server-sent event framing."""

SSE_HEADERS = {
    "content-type": "text/event-stream; charset=utf-8",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",
}


def encode_sse_event(data: bytes, event_name: str | None = None) -> bytes:
    """Frame `data` as one event, with a `data:` field for each of its lines."""
    frame = b"data: %b\n\n" % data.replace(b"\n", b"\ndata: ")
    return b"event: %b\n%b" % (event_name.encode(), frame) if event_name else frame
