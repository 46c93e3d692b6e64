"""Parsed JSON records as rows, whatever the mix of types: every value is kept as it was written."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from nightfuse.arrays import offsets_of
from nightfuse.config.ranking import Reading
from nightfuse.dumps import tabular, values
from nightfuse.dumps.columns import candidates, lists_of_hits
from nightfuse.dumps.rows import BadRow, Layout, Rows
from nightfuse.errors import DumpError

_MOST_FIELDS = 1000


class Fractional(str):
    """A number with a fraction or an exponent, which cannot be an id."""


AS_WRITTEN: dict[str, Any] = {"parse_int": str, "parse_float": Fractional, "parse_constant": lambda _: None}


def rows_of(
    records: list[dict], format: str, reading: Reading, place: Callable[[int], str], broken: Sequence[BadRow] = ()
) -> Rows:
    names = _fields(records)
    fractional: set[str] = set()
    columns = {name: _column(name, [record.get(name) for record in records], fractional) for name in names}
    batch = pa.record_batch(columns)
    if not records or _hold_no_hits(records, names, reading):
        nothing, ids = pa.array([], pa.string()), candidates("query_id", names, reading.columns) or {"id"} & set(names)
        layout = Layout(format, {"query_id": "query_id", "doc_id": "doc_id"}, by_position=True)
        return Rows(layout, nothing, nothing, nothing, None, place, broken, batch[min(ids)] if ids else None)
    layout = tabular.layout_of(batch.schema, format, reading)
    for name in fractional & {layout.columns["query_id"], layout.columns["doc_id"]}:
        raise values.fractional_ids(name)
    # Arrow gives a column one shape, so a record that has the other would otherwise count as having no hits.
    column = tabular.top_columns(batch.schema, layout)[1]
    if pa.types.is_list(batch[column].type):
        for number, record in enumerate(records):
            if column not in record or not isinstance(record[column], list | None):
                broken = [*broken, BadRow(place(number), f"it has no list {column!r}", str(record))]
    return tabular.rows_of(batch, layout, place, broken)


def _hold_no_hits(records: list[dict], names: list[str], reading: Reading) -> bool:
    """Whether these are rows per query whose lists are all empty or null, and so show nothing of the layout."""
    empty = [name for name in names if all(record.get(name, 0) in (None, []) for record in records)]
    filled = [name for name in names if name not in empty]
    others = (
        any(isinstance(value, list) and value for record in records for value in record.values()) if empty else True
    )
    ordered = any(candidates(role, filled, reading.columns) for role in ("rank", "score"))
    return not (others or ordered) and bool(lists_of_hits(empty, reading.columns))


def _fields(records: list[dict]) -> list[str]:
    names = list(dict.fromkeys(name for record in records for name in record))
    if len(names) > _MOST_FIELDS:
        raise DumpError(f"its records have over {_MOST_FIELDS} different fields, so they are not rows of hits.")
    return names


def _as_hit(item: Any) -> dict:
    if isinstance(item, list) and len(item) == 2 and type(item[0]) is str:
        return {"id": item[0], "score": item[1]}
    return item if isinstance(item, dict) else {}


def _column(name: str, cells: list[Any], fractional: set[str], nested: bool = False) -> pa.Array:
    kinds = set(map(type, cells))
    if list in kinds and not nested:
        lists = [cell if isinstance(cell, list) else [] for cell in cells]
        items = [item for cell in lists for item in cell]
        hits = list(map(_as_hit, items))
        if fields := _fields(hits):
            inner = [_column(f"{name}.{field}", [hit.get(field) for hit in hits], fractional, True) for field in fields]
            flat = pa.StructArray.from_arrays(inner, fields)
        else:
            flat = _column(name, items, fractional, True) if items else pa.nulls(0)
        return pa.ListArray.from_arrays(offsets_of(np.array(list(map(len, lists)))).astype(np.int32), flat)
    if Fractional in kinds:
        fractional.add(name)
    return pa.array([cell if isinstance(cell, str) else None for cell in cells], pa.string())
