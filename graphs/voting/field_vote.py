"""Vote on each field of JSON responses or tool calls."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from graphs.answers import ParsedQuestion
from graphs.answers.structured.fields import ANSWER_FIELDS, get_field_role
from graphs.answers.structured.leaves import format_json
from graphs.core.concurrency import run_in_thread_if_large
from graphs.core.validation import get_called_functions
from graphs.runtime.context import Context
from graphs.voting.candidates import Candidate
from graphs.voting.documents import parse_document
from graphs.voting.field_tree import (
    LIST_KEY,
    OBJECT_KEY,
    FieldNode,
    FieldTreeBuilder,
    Priority,
    escape_pointer_token,
)
from graphs.voting.source_text import SourceText

T = TypeVar("T")

# If the responses are longer in total, they are compared as whole answers only.
_MAX_TOTAL_CHARACTERS = 1_000_000
# Above this count, pointers are replaced by those of their parents.
_MAX_POINTER_COUNT = 500
_CONTAINER_KEYS = (OBJECT_KEY, LIST_KEY)


@dataclass(frozen=True, slots=True)
class FieldVote:
    """The aligned fields of several candidates. A method's `index` is that of a candidate."""

    root: FieldNode
    source: SourceText
    # The total length of the responses. Large trees are traversed off the event loop.
    character_count: int

    @property
    def indices(self) -> list[int]:
        """The candidates that take part, because they have a document of the first one's form."""
        return list(self.root.values)

    async def compute_distances(self) -> dict[int, tuple[int, ...]]:
        """Return each candidate's distance from the fields' majorities. Lower tuples are nearer.

        For each `Priority`, it has the number of fields in which the candidate lacks the expected
        value, and then the number of other candidates' values that differ from its own.
        """
        return await self._run_traversal(self._sum_distances)

    def _sum_distances(self) -> dict[int, tuple[int, ...]]:
        distances = {index: [0] * (2 * Priority.COMMENTARY) for index in self.indices}
        for node in self.root.walk_nodes():
            counts = Counter(node.keys.get(index) for index in distances)
            if len(counts) == 1 or (node.children and len(set(node.keys.values())) == 1):
                continue
            expected_keys = self._select_expected_keys(node, counts)
            for index, distance in distances.items():
                key = node.keys.get(index)
                distance[2 * node.priority] += key not in expected_keys
                distance[2 * node.priority + 1] += len(distances) - counts[key]
        return {index: tuple(distance) for index, distance in distances.items()}

    def _select_expected_keys(
        self, node: FieldNode, counts: Counter[str | None]
    ) -> set[str | None]:
        """Return the key of the majority, or else those of the values quoted from the request."""
        key, count = counts.most_common(1)[0]
        if 2 * count > counts.total():
            return {key}
        return {
            key
            for index, key in node.keys.items()
            if self.source.contains_value(node.values[index])
        }

    def compute_signature(self, index: int) -> tuple[str | None, ...]:
        """Return a value that is equal for candidates that differ in citations at most."""
        nodes = self.root.walk_nodes()
        return tuple(node.keys.get(index) for node in nodes if node.priority < Priority.CITATION)

    async def list_disputed_pointers(self, index: int) -> list[str]:
        """Return pointers to the candidate's values that another candidate does not have.

        A pointer to an object or a list means that another candidate has more in it.
        """
        pointers = await self._run_traversal(
            lambda: list(dict.fromkeys(self._find_disputed_pointers(self.root, index)))
        )
        while len(pointers) > _MAX_POINTER_COUNT:
            depth = max(pointer.count("/") for pointer in pointers)
            pointers = list(
                dict.fromkeys("/".join(pointer.split("/")[:depth]) for pointer in pointers)
            )
        return pointers

    def _find_disputed_pointers(self, node: FieldNode, index: int) -> Iterator[str]:
        children = [child for child in node.children if index in child.values]
        is_unanimous = len({node.keys.get(other) for other in self.root.values}) == 1
        lacks_child = node.keys.get(index) in _CONTAINER_KEYS and any(
            child.keys and index not in child.values for child in node.children
        )
        if lacks_child or not (is_unanimous or children):
            yield node.pointers[index]
        for child in children:
            yield from self._find_disputed_pointers(child, index)

    async def format_differences(self, index: int, peer_index: int) -> str:
        """Return a line for each value of the peer that differs, then the peer's reasoning."""
        return await self._run_traversal(
            lambda: "\n".join(_list_differences(self.root, index, peer_index))
        )

    async def merge_documents(self, ranking: Sequence[int]) -> Any:
        """Build a document from each field's majority. `ranking` orders the indices for ties."""
        return await self._run_traversal(lambda: self._merge_node(self.root, ranking))

    async def _run_traversal(self, traverse: Callable[[], T]) -> T:
        # A traversal is about ten times faster per character than parsing.
        return await run_in_thread_if_large(self.character_count // 10, traverse)

    def _merge_node(self, node: FieldNode, voters: Sequence[int]) -> Any:
        """`voters` are the candidates that have the parent of `node`, in order of preference."""
        if node.priority >= Priority.CITATION:
            # These explain an answer, so they come from the nearest response, which has it.
            return next(node.values[index] for index in voters if index in node.values)
        if not _has_majority(node, voters):
            return next(node.values[index] for index in voters if _has_null_key(node, index))
        counts: Counter[str | None] = Counter(
            node.keys[index] for index in voters if index in node.keys
        )
        expected_keys = self._select_expected_keys(node, counts)
        # `max` returns the first of equal keys, which is that of the preferred voter.
        key = max(counts, key=lambda key: (key in expected_keys, counts[key]))
        supporters = [index for index in voters if node.keys.get(index) == key]
        if key == OBJECT_KEY:
            names = dict.fromkeys(name for index in supporters for name in node.values[index])
            return {
                name: self._merge_node(member, supporters)
                for name in names
                if _has_majority(member := node.members[name], supporters)
                or any(_has_null_key(member, index) for index in supporters)
            }
        if key == LIST_KEY:
            items = [item for item in node.items if _has_majority(item, supporters)]
            items.sort(key=lambda item: _get_item_position(item, supporters))
            return [self._merge_node(item, supporters) for item in items]
        return node.values[supporters[0]]


async def build_field_vote(
    candidates: Sequence[Candidate],
    context: Context[Any],
    groups: Sequence[Sequence[Candidate]] = (),
) -> FieldVote | None:
    """Return None unless the first candidate and another are both JSON, or both tool calls.

    The members of each of `groups` count as having the same value in their answer field.
    """
    if len(candidates) < 2 or not candidates[0].is_structured:
        return None
    size = sum(len(candidate.text) for candidate in candidates)
    if size > _MAX_TOTAL_CHARACTERS:
        return None
    root = await run_in_thread_if_large(size, _build_tree, candidates, context.question, groups)
    return FieldVote(root, SourceText(context.request["messages"]), size) if root else None


def _build_tree(
    candidates: Sequence[Candidate], question: ParsedQuestion, groups: Sequence[Sequence[Candidate]]
) -> FieldNode | None:
    functions = [get_called_functions(candidate.response.message) for candidate in candidates]
    documents = {}
    for index, candidate in enumerate(candidates):
        if candidate.is_structured and bool(functions[index]) == bool(functions[0]):
            documents[index] = parse_document(candidate.response.message, question)
    if len(documents) < 2:
        return None
    builder = FieldTreeBuilder(question)
    if functions[0]:
        call_pointers = {index: _build_call_pointers(functions[index]) for index in documents}
        return builder.build_call_tree(documents, call_pointers)
    root = builder.build_reply_tree(documents)
    for group in groups:
        _unify_answer_keys(root, [index for index in documents if candidates[index] in group])
    return root


def _build_call_pointers(functions: Sequence[Mapping[str, Any]]) -> dict[str, list[str]]:
    """Pointers start at the arguments of a single call, or else at the list of all arguments."""
    pointers: dict[str, list[str]] = {}
    for position, function in enumerate(functions):
        pointer = f"/{position}" if len(functions) > 1 else ""
        pointers.setdefault(str(function.get("name")), []).append(pointer)
    return pointers


def _unify_answer_keys(root: FieldNode, indices: Sequence[int]) -> None:
    """Algebra or a matcher may have equated answers whose leaf keys differ."""
    for name, node in root.members.items():
        if get_field_role(name) in ANSWER_FIELDS and not node.children:
            keys = {index: node.keys[index] for index in indices if index in node.keys}
            node.keys |= dict.fromkeys(keys, min(keys.values(), default=""))


def _list_differences(node: FieldNode, index: int, peer_index: int) -> Iterator[str]:
    key, pointer = node.keys.get(index), node.pointers[index]
    if key != node.keys.get(peer_index):
        value = format_json(node.values[peer_index]) if peer_index in node.values else "(omitted)"
        yield f"{pointer}: {value}"
        return
    if key is None:
        return
    children = [(escape_pointer_token(name), member) for name, member in node.members.items()]
    # In a JSON Pointer, "-" is the position after the last item of a list.
    children += [("-", item) for item in node.items]
    lines: list[str] = []
    commentary_lines: list[str] = []
    for token, child in children:
        is_commentary = child.priority == Priority.COMMENTARY
        if index in child.values and not is_commentary:
            lines += _list_differences(child, index, peer_index)
        elif peer_index in (child.values if is_commentary else child.keys):
            line = f"{pointer}/{token}: {format_json(child.values[peer_index])}"
            (commentary_lines if is_commentary else lines).append(line)
    if lines:
        yield from lines + commentary_lines


def _has_majority(node: FieldNode, voters: Sequence[int]) -> bool:
    """Whether most of `voters` give `node` a value. The first voter breaks a tie."""
    return 2 * sum(index in node.keys for index in voters) + (voters[0] in node.keys) > len(voters)


def _has_null_key(node: FieldNode, index: int) -> bool:
    """Whether the candidate's value is null or commentary."""
    return index in node.values and index not in node.keys


def _get_item_position(item: FieldNode, voters: Sequence[int]) -> tuple[int, bool]:
    """Return the item's index in the list of the first voter that has it."""
    index = next(index for index in voters if index in item.pointers)
    return int(item.pointers[index].rpartition("/")[2]), index == voters[0]
