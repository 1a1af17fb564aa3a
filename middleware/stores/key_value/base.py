"""The interface to expiring state: cache entries, transcripts, counters and leases."""

from typing import NamedTuple, Protocol


class ListItem(NamedTuple):
    """An `item` to prepend to the list at `key`, which is then trimmed to `max_length`."""

    key: str
    item: bytes
    max_length: int


class IncrementResult(NamedTuple):
    accepted: bool
    remaining_seconds: float


class KeyValueStore(Protocol):
    """Every `ttl` is in seconds."""

    async def get(self, key: str) -> bytes | None: ...

    async def put(
        self, key: str, value: bytes, ttl: float, list_item: ListItem | None = None
    ) -> None:
        """Set `key` with `ttl`. If a list item is given, prepend it and reset that list's TTL."""

    async def get_list(self, key: str) -> list[bytes]:
        """Return the items of the list at `key`, newest first."""

    async def delete(self, key: str) -> bool:
        """Return whether `key` existed."""

    async def delete_prefix(self, prefix: str) -> int:
        """Delete the keys that start with `prefix`, and return their count."""

    async def increment_counter(
        self, key: str, amount: int, ttl: float, limit: int | None = None
    ) -> IncrementResult:
        """Add `amount`, unless the counter already exceeds the limit. `ttl` applies on creation."""

    async def acquire_lease(self, key: str, owner: str, ttl: float) -> str:
        """Acquire or renew the lease at `key` for `owner`, and return its current owner."""

    async def release_lease(self, key: str, owner: str) -> None:
        """Release the lease at `key` if it belongs to `owner`."""

    async def close(self) -> None: ...
