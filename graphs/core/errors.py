"""The root of the project's exception tree."""

from typing import TypedDict, Unpack


class DebateProxyError(Exception):
    """An expected failure. Its message is safe to show, and the CLI prints no traceback for it."""


class ErrorFields(TypedDict, total=False):
    """The optional fields of an error object in the OpenAI API."""

    code: str | None
    param: str | None
    error_type: str | None


class StatusError(DebateProxyError):
    """An error in the format of the OpenAI API, from an upstream or for the app."""

    def __init__(self, status: int, message: str, **fields: Unpack[ErrorFields]) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.code = fields.get("code")
        self.param = fields.get("param")
        self.error_type = fields.get("error_type")


class StateVersionError(DebateProxyError):
    """A paused debate was stored in a format that this release cannot read."""

    def __init__(self, stored_version: object, supported_version: int) -> None:
        super().__init__(
            f"The paused debate has state version {stored_version}, but this release supports "
            f"version {supported_version}. Resume it with the release that paused it."
        )
