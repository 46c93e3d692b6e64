"""The page of the Delta table's columns."""

import json
from collections.abc import Iterator
from typing import Any

from deltalake import Schema

from docs.generator.markdown import format_table
from nightfuse.internal.store.table_files import COLUMN_DESCRIPTIONS, SCHEMA

_INTRODUCTION = """
# Table columns

The rankings are in the folder `fused` of the [store](store.md). That folder is a plain Delta Lake table, partitioned by
`night`, with one row for each fused [hit](../glossary.md). Any engine that reads Delta Lake can read it without
nightfuse. For example, this reads the top ten of every query on the newest night:

```python
import polars as pl

rows = pl.scan_delta("warehouse/fused")
top_ten = rows.filter(pl.col("night") == pl.col("night").max(), pl.col("rank") <= 10).collect()
```

The rows have no order of their own, so sort them by `query_id` and `rank` if you need one.
"""


def render() -> Iterator[str]:
    """Yield the blocks of the page."""
    fields = json.loads(Schema.from_arrow(SCHEMA).to_json())["fields"]
    yield _INTRODUCTION
    yield format_table(["Column", "Delta type", "Description"], _describe_fields(fields, prefix=""))


def _describe_fields(fields: list[dict[str, Any]], prefix: str) -> Iterator[list[str]]:
    for field in fields:
        name = prefix + field["name"]
        if isinstance(field["type"], str):
            yield [f"`{name}`", field["type"], COLUMN_DESCRIPTIONS[name]]
        else:
            yield [f"`{name}`", "array of struct", COLUMN_DESCRIPTIONS[name]]
            yield from _describe_fields(field["type"]["elementType"]["fields"], prefix=f"{name}.")
