"""The exception that `selfplay` raises for invalid input."""

from graphs.core.errors import DebateProxyError


class GameError(DebateProxyError):
    """A data file, a weights file or a game parameter is invalid."""
