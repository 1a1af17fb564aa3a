"""Overlay several JSON documents as one tree, whose nodes hold each document's value."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import combinations, repeat
from typing import Any

from graphs.answers import Answer, ParsedQuestion, is_commentary_field, parse_leaf
from graphs.answers.structured.leaves import format_json
from graphs.answers.text import escape_surrogates
from graphs.voting.documents import MAX_DEPTH, FieldInfo, find_citation_names, is_decision_field
from graphs.voting.list_alignment import align_by_index, align_by_similarity

OBJECT_KEY, LIST_KEY = "{}", "[]"

# A string of at least this many words is aligned by its words, because its wording varies.
_MIN_SENTENCE_WORDS = 5
_MAX_FEATURE_CHARACTERS = 1000
_MAX_FEATURE_DEPTH = 3


class Priority(IntEnum):
    """In a vote, no number of fields outweighs one field of a lower value."""

    DECISION = 0
    DATA = 1
    CITATION = 2
    # Reasoning and confidence, which are never compared.
    COMMENTARY = 3


@dataclass(slots=True)
class FieldNode:
    """The mappings are by document index, and omit the documents that lack the field."""

    priority: Priority
    values: dict[int, Any]
    # The JSON Pointer of each value within its own document.
    pointers: dict[int, str]
    # Equal values have equal keys. A null or a default argument has none, like an absent field.
    keys: dict[int, str] = field(default_factory=dict)
    members: dict[str, "FieldNode"] = field(default_factory=dict)
    items: list["FieldNode"] = field(default_factory=list)

    @property
    def children(self) -> list["FieldNode"]:
        """The members and items that are compared."""
        children = (*self.members.values(), *self.items)
        return [child for child in children if child.priority < Priority.COMMENTARY]

    def walk_nodes(self) -> Iterator["FieldNode"]:
        yield self
        for child in self.children:
            yield from child.walk_nodes()


def escape_pointer_token(name: str) -> str:
    return escape_surrogates(name).replace("~", "~0").replace("/", "~1")


class FieldTreeBuilder:
    def __init__(self, question: ParsedQuestion) -> None:
        self._question = question
        self._leaf_cache: dict[tuple[object, ...], Answer] = {}

    def build_reply_tree(self, documents: Mapping[int, Any]) -> FieldNode:
        root = FieldNode(Priority.DATA, dict(documents), dict.fromkeys(documents, ""))
        return self._expand_node(root, FieldInfo.from_question(self._question))

    def build_call_tree(
        self, documents: Mapping[int, Any], call_pointers: Mapping[int, Mapping[str, list[str]]]
    ) -> FieldNode:
        """Each document has lists of arguments by tool name. `call_pointers` has the same shape."""
        root = FieldNode(Priority.DATA, dict(documents), dict.fromkeys(documents, ""))
        root.keys = dict.fromkeys(documents, LIST_KEY)
        for name in dict.fromkeys(name for document in documents.values() for name in document):
            info = FieldInfo.from_question(self._question, name)
            calls = {index: document.get(name, []) for index, document in documents.items()}
            if max(map(len, calls.values())) == 1:
                columns = align_by_index({index: len(items) for index, items in calls.items()})
            else:
                columns = self._align_items(calls, info)
            for column in columns:
                node = FieldNode(
                    Priority.DATA,
                    {index: calls[index][position] for index, position in column.items()},
                    {
                        index: call_pointers[index][name][position]
                        for index, position in column.items()
                    },
                )
                root.items.append(self._expand_node(node, info))
        return root

    def _expand_node(self, node: FieldNode, info: FieldInfo) -> FieldNode:
        """Set the keys and the children of `node`."""
        objects, lists, leaves = {}, {}, {}
        default = None if info.is_reply else info.get_keyword("default")
        for index, value in node.values.items():
            if value == default and not info.is_item:
                continue
            if isinstance(value, dict) and info.depth < MAX_DEPTH:
                objects[index], node.keys[index] = value, OBJECT_KEY
            elif isinstance(value, list) and info.depth < MAX_DEPTH:
                lists[index], node.keys[index] = value, LIST_KEY
            else:
                leaves[index] = self._parse_leaf(value, info.name, info)
        node.keys |= _compute_leaf_keys(leaves)
        if objects:
            self._add_members(node, objects, info)
        if lists:
            self._add_items(node, lists, info)
        return node

    def _add_members(self, node: FieldNode, objects: dict[int, Any], info: FieldInfo) -> None:
        values_by_name: dict[str, dict[int, Any]] = {}
        for index, fields in objects.items():
            for name, value in fields.items():
                values_by_name.setdefault(name, {})[index] = value
        citation_names = (
            set().union(*map(find_citation_names, objects.values())) if info.is_reply else set()
        )
        for name, values in values_by_name.items():
            priority = node.priority
            if any(
                is_commentary_field(name, objects[index], is_reply=info.is_reply)
                for index in values
            ):
                priority = Priority.COMMENTARY
            elif name in citation_names:
                priority = Priority.CITATION
            elif info.is_reply and info.depth == 0 and is_decision_field(name):
                priority = Priority.DECISION
            token = escape_pointer_token(name)
            pointers = {index: f"{node.pointers[index]}/{token}" for index in values}
            member = node.members[name] = FieldNode(priority, values, pointers)
            if priority < Priority.COMMENTARY:
                self._expand_node(member, info.get_member(name))

    def _add_items(self, node: FieldNode, lists: dict[int, Any], info: FieldInfo) -> None:
        item_info = info.get_item()
        has_objects = any(isinstance(item, dict) for items in lists.values() for item in items)
        lengths = {index: len(items) for index, items in lists.items()}
        is_ordered = node.priority != Priority.CITATION and any(
            info.is_ordered(items) for items in lists.values() if items
        )
        # In an ordered list of objects, an omitted item must not shift the following ones.
        if is_ordered and not (has_objects and len(set(lengths.values())) > 1):
            columns = align_by_index(lengths)
        else:
            columns = self._align_items(lists, item_info)
        for column in columns:
            item = FieldNode(
                node.priority,
                {index: lists[index][position] for index, position in column.items()},
                {index: f"{node.pointers[index]}/{position}" for index, position in column.items()},
            )
            node.items.append(self._expand_node(item, item_info))

    def _align_items(self, lists: Mapping[int, list[Any]], info: FieldInfo) -> list[dict[int, int]]:
        return align_by_similarity(
            {
                index: [self._compute_features(item, info) for item in items]
                for index, items in lists.items()
            }
        )

    def _list_features(
        self, value: object, name: str, info: FieldInfo, depth: int
    ) -> Iterator[Hashable]:
        """Yield the leaves near the top of a list item, which identify it."""
        if isinstance(value, dict | list):
            if depth < _MAX_FEATURE_DEPTH:
                entries = value.items() if isinstance(value, dict) else zip(repeat(name), value)
                for member_name, member in entries:
                    yield from self._list_features(member, member_name, info, depth + 1)
        elif value is not None:
            yield name, self._parse_leaf(value, name, info).canonical_key

    def _compute_features(self, item: object, info: FieldInfo) -> set[Hashable]:
        """Return the leaves of `item`, and the words of its sentences."""
        features = set(self._list_features(item, info.name, info, 0))
        for value in item.values() if isinstance(item, dict) else [item]:
            if isinstance(value, str):
                words = value[:_MAX_FEATURE_CHARACTERS].casefold().split()
                if len(words) >= _MIN_SENTENCE_WORDS:
                    features.update(words)
        return features

    def _parse_leaf(self, value: object, name: str, info: FieldInfo) -> Answer:
        if isinstance(value, dict | list):
            return Answer("json", format_json(value))
        cache_key = type(value), value, name, info.is_reply
        if cache_key not in self._leaf_cache:
            answer = parse_leaf(value, name, self._question, is_reply=info.is_reply)
            self._leaf_cache[cache_key] = answer
        return self._leaf_cache[cache_key]


def _compute_leaf_keys(leaves: Mapping[int, Answer]) -> dict[int, str]:
    """Equal values get one key. "5" equals "5 km", unless another leaf is "5 m"."""
    conflicting_keys = {
        first.canonical_key
        for first, second in combinations(set(leaves.values()), 2)
        if first.canonical_key == second.canonical_key and not first.is_compatible_with(second)
    }
    return {
        index: " ".join([leaf.canonical_key, *sorted(leaf.qualifiers | leaf.facts)])
        if leaf.canonical_key in conflicting_keys
        else leaf.canonical_key
        for index, leaf in leaves.items()
    }
