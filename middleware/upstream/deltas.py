"""Accumulate stream deltas into a complete message."""

from typing import Any

from graphs.core.models import Json

# Backends repeat these keys in every delta. Any other string value is a fragment to append.
_REPEATED_KEYS = {"role", "id", "type", "name", "format", "thought_signature"}


class _Fragments(list[str]):
    """String fragments, joined once at the end because repeated concatenation is quadratic."""


def merge_delta(target: Json, delta: Json) -> None:
    """Merge `delta` into `accumulated` in place. Strings stay as fragments until joined."""
    for key, value in delta.items():
        current = target.get(key)
        if isinstance(value, str) and key not in _REPEATED_KEYS and not isinstance(current, dict):
            if not isinstance(current, _Fragments):
                current = target[key] = _Fragments()
            current.append(value)
        elif isinstance(value, dict):
            if not isinstance(current, dict):
                current = target[key] = {}
            merge_delta(current, value)
        elif isinstance(value, list):
            if type(current) is not list:
                current = target[key] = []
            _merge_list_delta(current, value)
        elif value is not None and not current:
            target[key] = value


def _merge_list_delta(target_items: list[Any], items: list[Any]) -> None:
    """Merge items by `index`: a backend accepts a signed reasoning block back only if intact."""
    for item in items:
        if not (isinstance(item, dict) and "index" in item):
            target_items.append(item)
            continue
        last_item = target_items[-1] if target_items and isinstance(target_items[-1], dict) else {}
        if "data" in item or any(last_item.get(key) != item.get(key) for key in ("index", "type")):
            target_items.append(last_item := {})
        merge_delta(last_item, item)


def join_fragments(value: Any) -> Any:
    if isinstance(value, _Fragments):
        return "".join(value)
    if isinstance(value, list):
        return [join_fragments(item) for item in value]
    return (
        {key: join_fragments(item) for key, item in value.items()}
        if isinstance(value, dict)
        else value
    )
