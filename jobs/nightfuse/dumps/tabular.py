"""Arrow batches with a row per hit or a row per query, as rows of hits."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.arrays import owners, positions
from nightfuse.config.ranking import Reading
from nightfuse.dumps import columns
from nightfuse.dumps.rows import BadRow, Layout, Rows


def _is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def layout_of(schema: pa.Schema, format: str, reading: Reading) -> Layout:
    flat, lists = [], []
    for field in schema:
        if not _is_list(field.type):
            flat.append(field.name)
        elif pa.types.is_struct(field.type.value_type):
            lists += [f"{field.name}.{inner.name}" for inner in field.type.value_type]
        else:
            lists.append(field.name)
    chosen = columns.choose(flat + lists, reading.columns, lists)
    return Layout(format, chosen, by_position=chosen["doc_id"] in lists and "rank" not in chosen)


def top_columns(schema: pa.Schema, layout: Layout) -> list[str]:
    """The columns that must be read."""
    return list(dict.fromkeys(_path(schema, name)[0] for name in layout.columns.values()))


def _path(schema: pa.Schema, name: str) -> tuple[str, str | None]:
    if name in schema.names:
        return name, None
    column = next(column for column in schema.names if name.startswith(f"{column}."))
    return column, name[len(column) + 1 :]


def rows_of(batch: pa.RecordBatch, layout: Layout, place: Callable[[int], str], broken: Sequence[BadRow] = ()) -> Rows:
    paths = {role: _path(batch.schema, name) for role, name in layout.columns.items()}
    cells = {role: batch[column] for role, (column, _) in paths.items()}
    query_ids = cells.pop("query_id")
    if not _is_list(cells["doc_id"].type):
        return Rows(layout, query_ids, cells["doc_id"], cells.get("rank"), cells.get("score"), place, broken)

    sizes = {role: pc.list_value_length(lists).fill_null(0).to_numpy() for role, lists in cells.items()}
    lengths = sizes["doc_id"]
    uneven = np.any([size != lengths for size in sizes.values()], axis=0)
    records = np.flatnonzero(~uneven)
    if uneven.any():
        problem = "its parallel lists differ in length"
        broken = [*broken, *(BadRow(place(at), problem, str(query_ids[at])) for at in np.flatnonzero(uneven).tolist())]
        cells, lengths = {role: lists.take(records) for role, lists in cells.items()}, lengths[records]
    hits = {}
    for role, lists in cells.items():
        field = paths[role][1]
        hits[role] = lists.flatten() if field is None else pc.struct_field(lists.flatten(), field)
    record_of, position = records[owners(lengths)], positions(lengths)
    if pa.types.is_dictionary(query_ids.type):
        query_ids = query_ids.dictionary_decode()
    return Rows(
        layout,
        pa.DictionaryArray.from_arrays(record_of, query_ids),
        hits["doc_id"],
        pa.array(position) if layout.by_position else hits.get("rank"),
        hits.get("score"),
        lambda row: f"{place(record_of[row])}, hit {position[row]}",
        broken,
        query_ids.take(records[lengths == 0]),
    )
