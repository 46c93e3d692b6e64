"""Treat a nested Arrow schema as a flat list of columns.

A *leaf* is a column of plain values, however deep it is inside structs, lists and maps. The record
`{"qid": "q1", "hits": [{"id": "d7", "score": 0.8}]}` has the leaves `qid`, `hits.id` and `hits.score`. Working with
leaves lets the rules in `column_candidates` serve both flat and nested files.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.internal.dumps import limits

# In `LeafColumn.steps`, this value means "go to the items of the list or map". Any other step is a field's index.
_INTO_LIST = -1
# A level of nesting takes up to two steps: one into a list, and one to a field of its items.
_MAX_STEPS = 2 * limits.MAX_NESTING_DEPTH
_PLAIN_TYPE_BY_VIEW_TYPE = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}


@dataclass(frozen=True)
class LeafColumn:
    """A column of plain values, and the route to it from the top of the schema.

    Attributes:
        path: The field names that lead to the column, such as `("hits", "id")`. A map's two parts are called `key` and
            `value`. The items of a list have no name of their own.
        type: The type of the values.
        steps: The same route as field indices, with -1 for entering a list or map. It is empty for a partition column,
            whose value comes from a folder's name and is not in the file.
        container_path: The path of the innermost list or map around the column, or empty if there is none.
        in_map: Whether the column is a map's keys or its plain values.
    """

    path: tuple[str, ...]
    type: pa.DataType = field(hash=False)  # Arrow hashes a type by printing it, which is slow.
    steps: tuple[int, ...] = ()
    container_path: tuple[str, ...] = ()
    in_map: bool = False

    @property
    def name(self) -> str:
        """The dotted path, as messages and the `columns` setting write it."""
        return ".".join(self.path)

    @property
    def field_name(self) -> str:
        """The last part of the path."""
        return self.path[-1]

    @property
    def depth(self) -> int:
        """The number of lists and maps around the column. Structs do not count."""
        return self.steps.count(_INTO_LIST)

    @property
    def is_partition(self) -> bool:
        """Whether the value comes from a folder's name, such as `model=e5`, and is not in the file."""
        return not self.steps

    @property
    def is_plain_list(self) -> bool:
        """Whether the column is a list of plain values, such as `["d7", "d2"]`, and not a field of a list's items."""
        return self.path == self.container_path


def list_leaf_columns(schema: pa.Schema) -> list[LeafColumn]:
    """Return the schema's leaves in order, except for those that are nested more deeply than the limit.

    Example:
        >>> hit = pa.struct({"id": pa.string(), "score": pa.float32()})
        >>> schema = pa.schema({"qid": pa.string(), "hits": pa.list_(hit)})
        >>> [(leaf.name, leaf.depth) for leaf in list_leaf_columns(schema)]
        [('qid', 0), ('hits.id', 1), ('hits.score', 1)]
    """
    leaves: list[LeafColumn] = []
    for index, column in enumerate(schema):
        leaves.extend(_walk_to_leaves(LeafColumn((column.name,), column.type, (index,))))
    return leaves


def _walk_to_leaves(node: LeafColumn) -> Iterator[LeafColumn]:
    """Yield the leaves inside a column that may be nested, or the column itself if it holds plain values."""
    if len(node.steps) > _MAX_STEPS:
        return
    item_steps = (*node.steps, _INTO_LIST)
    if pa.types.is_struct(node.type):
        for index, subfield in enumerate(node.type):
            child = LeafColumn((*node.path, subfield.name), subfield.type, (*node.steps, index), node.container_path)
            yield from _walk_to_leaves(child)
    elif pa.types.is_map(node.type):
        yield LeafColumn((*node.path, "key"), node.type.key_type, (*item_steps, 0), node.path, in_map=True)
        values = LeafColumn((*node.path, "value"), node.type.item_type, (*item_steps, 1), node.path, in_map=True)
        yield from _walk_to_leaves(values)
    elif pa.types.is_list(node.type) or pa.types.is_large_list(node.type) or pa.types.is_fixed_size_list(node.type):
        yield from _walk_to_leaves(LeafColumn(node.path, node.type.value_type, item_steps, node.path))
    else:
        yield node


def extract_leaf_values(batch: pa.RecordBatch, leaf: LeafColumn) -> tuple[pa.Array, list[np.ndarray]]:
    """Flatten one leaf of a batch.

    Returns:
        All of the leaf's values in one array, and for each level of lists around the leaf, outermost first, the lengths
        of the lists at that level. A null list has the length 0.

    Example:
        >>> batch = pa.record_batch({"ids": [["d7", "d2"], ["d5"]]})
        >>> values, (lengths,) = extract_leaf_values(batch, list_leaf_columns(batch.schema)[0])
        >>> values.to_pylist(), lengths.tolist()
        (['d7', 'd2', 'd5'], [2, 1])
    """
    # The top column is found by name, because the batch may hold only some of the schema's columns.
    values = batch[leaf.path[0]]
    lengths_by_level = []
    for step in leaf.steps[1:]:
        if step != _INTO_LIST:
            values = pc.struct_field(values, [step])
            continue
        if pa.types.is_map(values.type):
            values = values.cast(pa.list_(pa.struct([values.type.key_field, values.type.item_field])))
        lengths_by_level.append(pc.list_value_length(values).fill_null(0).to_numpy())
        values = values.flatten()
    return _convert_views(values), lengths_by_level


def mark_null_lists(batch: pa.RecordBatch, leaf: LeafColumn, level: int = 0) -> np.ndarray:
    """Mark the nulls among the lists around a leaf at one level, of which 0 is the outermost.

    If the leaf is not that deep, its own nulls are marked.

    Example:
        >>> batch = pa.record_batch({"ids": [["d7"], [], None]})
        >>> mark_null_lists(batch, list_leaf_columns(batch.schema)[0]).tolist()
        [False, False, True]
    """
    list_steps = [index for index, step in enumerate(leaf.steps) if step == _INTO_LIST]
    steps = leaf.steps[: list_steps[level]] if level < len(list_steps) else leaf.steps
    lists, _ = extract_leaf_values(batch, replace(leaf, steps=steps))
    return lists.is_null().to_numpy(zero_copy_only=False)


def _convert_views(values: pa.Array) -> pa.Array:
    """Convert the string views that delta-rs and Polars write, because Arrow cannot take or filter them."""
    if values.type in _PLAIN_TYPE_BY_VIEW_TYPE:
        return values.cast(_PLAIN_TYPE_BY_VIEW_TYPE[values.type])
    # Polars writes a Categorical or an Enum as a dictionary of views.
    if pa.types.is_dictionary(values.type) and values.type.value_type in _PLAIN_TYPE_BY_VIEW_TYPE:
        return _convert_views(values.dictionary).take(values.indices)
    return values
