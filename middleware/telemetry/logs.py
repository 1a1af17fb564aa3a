"""Log one JSON object per line to stderr. Pass data as `extra={"fields": {...}}`."""

import logging
import traceback
from datetime import UTC, datetime

import orjson


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.name.partition(".")[0] != "debate":
            # A library's log arguments and later lines may contain a request, as asyncio's do.
            entry["message"] = str(record.msg).strip().partition("\n")[0][:200]
            entry["logger"] = record.name
        if record.exc_info and (error := record.exc_info[1]):
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
            # An exception's message may contain a prompt or a key, so log only its type and stack.
            frames = traceback.extract_tb(error.__traceback__)
            entry["error"] = type(error).__name__
            entry["stack"] = [f"{frame.filename}:{frame.lineno}" for frame in frames]
        return orjson.dumps(entry, default=str).decode()


def configure_logging(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    # Libraries always log at WARNING, because their debug output contains requests.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("openai").setLevel(logging.WARNING)
    logging.getLogger("debate").setLevel(level.upper())
