"""Match the items of several versions of one list, in time linear in their size."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence, Set

Features = Set[Hashable]
# One item of the aligned list: its index in each list that has it, by the key of that list.
Column = dict[int, int]

# The share of their features that two versions of an item must have in common.
_MIN_SIMILARITY = 1 / 3
# A feature of more columns than this identifies none of them, and would cost quadratic time.
_MAX_COLUMNS_PER_FEATURE = 8


def align_by_index(lengths: Mapping[int, int]) -> list[Column]:
    return [
        {list_key: index for list_key, length in lengths.items() if index < length}
        for index in range(max(lengths.values(), default=0))
    ]


def align_by_similarity(lists: Mapping[int, Sequence[Features]]) -> list[Column]:
    """Align the items, given the features of each. An item without a match gets its own column."""
    columns: list[Column] = []
    column_features: list[Features] = []
    # The longest list goes first, so that its distinct items are in distinct columns.
    for list_key in sorted(lists, key=lambda list_key: -len(lists[list_key])):
        items = lists[list_key]
        matches = _match_items(items, column_features)
        for index, features in enumerate(items):
            if index in matches:
                columns[matches[index]][list_key] = index
            else:
                columns.append({list_key: index})
                column_features.append(features)
    return columns


def _match_items(items: Sequence[Features], columns: Sequence[Features]) -> dict[int, int]:
    """Return a column index by item index. The most similar pairs are matched first."""
    equal_columns: defaultdict[frozenset[Hashable], list[int]] = defaultdict(list)
    for column_index in reversed(range(len(columns))):
        equal_columns[frozenset(columns[column_index])].append(column_index)
    matches = {
        index: column_indices.pop()
        for index, features in enumerate(items)
        if (column_indices := equal_columns.get(frozenset(features)))
    }

    free_columns = set(range(len(columns))) - set(matches.values())
    columns_by_feature: defaultdict[Hashable, list[int]] = defaultdict(list)
    for column_index in free_columns:
        for feature in columns[column_index]:
            columns_by_feature[feature].append(column_index)
    pairs = []
    for index, features in enumerate(items):
        if index in matches:
            continue
        nearby_columns = Counter(
            column_index
            for feature in features
            if len(column_indices := columns_by_feature.get(feature, []))
            <= _MAX_COLUMNS_PER_FEATURE
            for column_index in column_indices
        )
        ranking = sorted(nearby_columns, key=lambda column: (-nearby_columns[column], column))
        for column_index in {*ranking[:_MAX_COLUMNS_PER_FEATURE], index} & free_columns:
            other = columns[column_index]
            similarity = 2 * len(features & other) / (len(features) + len(other))
            if similarity >= _MIN_SIMILARITY:
                pairs.append((-similarity, abs(index - column_index), index, column_index))
    for _, _, index, column_index in sorted(pairs):
        if index not in matches and column_index in free_columns:
            matches[index] = column_index
            free_columns.remove(column_index)
    return matches
