"""Storage failures. `api` maps them to HTTP responses."""

from collections.abc import Iterator
from contextlib import contextmanager

from middleware.errors import ProxyError


class StoreError(ProxyError):
    """A storage operation failed, and may succeed if it is retried."""


class StoreBackendError(StoreError):
    """Redis or SQLite raised an error or timed out."""


class IncompleteDeletionError(StoreError):
    """The in-memory copy was deleted, but the copy in Redis may remain."""


@contextmanager
def wrap_backend_errors(*error_types: type[Exception]) -> Iterator[None]:
    """Re-raise `error_types` as `StoreBackendError`, omitting their text, which may name hosts."""
    try:
        yield
    except error_types as error:
        message = f"The proxy's storage failed ({type(error).__name__}). Try again."
        raise StoreBackendError(message) from None
