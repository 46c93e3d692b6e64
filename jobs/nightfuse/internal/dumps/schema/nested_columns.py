"""Every plain value in a schema, at any depth of structs, lists and maps, and its values in a batch."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.internal.dumps import limits

_INTO_LIST = -1
_UNVIEWED = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}


@dataclass(frozen=True)
class LeafColumn:
    path: tuple[str, ...]
    type: pa.DataType = field(hash=False)  # Arrow hashes a type by printing it
    steps: tuple[int, ...] = ()
    """Each a field's number, or a way into a list. None are needed for a partition column."""
    container_path: tuple[str, ...] = ()
    """The path of the innermost list or map."""
    in_map: bool = False

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def depth(self) -> int:
        return self.steps.count(_INTO_LIST)


def _is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def list_leaf_columns(schema: pa.Schema) -> list[LeafColumn]:
    return [leaf for number, top in enumerate(schema) for leaf in _below(LeafColumn((top.name,), top.type, (number,)))]


def _below(node: LeafColumn) -> Iterator[LeafColumn]:
    kind, inside = node.type, (*node.steps, _INTO_LIST)
    if len(node.steps) > 2 * limits.MAX_NESTING_DEPTH:
        return
    if pa.types.is_struct(kind):
        for number, part in enumerate(kind):
            yield from _below(
                LeafColumn((*node.path, part.name), part.type, (*node.steps, number), node.container_path)
            )
    elif pa.types.is_map(kind):
        yield LeafColumn((*node.path, "key"), kind.key_type, (*inside, 0), node.path, in_map=True)
        yield from _below(LeafColumn((*node.path, "value"), kind.item_type, (*inside, 1), node.path, in_map=True))
    elif _is_list(kind):
        yield from _below(LeafColumn(node.path, kind.value_type, inside, node.path))
    else:
        yield node


def extract_leaf_values(batch: pa.RecordBatch, leaf: LeafColumn) -> tuple[pa.Array, list[np.ndarray]]:
    """The values laid end to end, and at each depth the lengths of the lists."""
    values, lengths = batch[leaf.path[0]], []
    for step in leaf.steps[1:]:
        if step != _INTO_LIST:
            values = pc.struct_field(values, [step])
            continue
        if pa.types.is_map(values.type):
            values = values.cast(pa.list_(pa.struct([values.type.key_field, values.type.item_field])))
        lengths.append(pc.list_value_length(values).fill_null(0).to_numpy())
        values = values.flatten()
    return _without_views(values), lengths


def _without_views(values: pa.Array) -> pa.Array:
    """Convert the string views that delta-rs and Polars write, because Arrow cannot take or filter them."""
    if values.type in _UNVIEWED:
        return values.cast(_UNVIEWED[values.type])
    if pa.types.is_dictionary(values.type) and values.type.value_type in _UNVIEWED:  # a Categorical or an Enum
        return _without_views(values.dictionary).take(values.indices)
    return values
