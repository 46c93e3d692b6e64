"""The readers for JSON Lines and for files that are one JSON document.

JSON has no schema. One file can mix numeric and text ids, and can hold a query's hits as objects, ids, pairs or a map.
Both readers therefore produce records, which are Python dicts that each describe one hit or one query, and then share
the remaining steps:

- `lines` reads JSON Lines. It lets Arrow parse uniform lines directly, and makes records only of the others.
- `uniform_lines` is a faster parser for lines that differ only in their values.
- `document` reads one JSON document, and finds the records in it.
- `parsing` sets up Python's JSON parser so that it keeps every number as it was written.
- `to_arrow` converts records into an Arrow batch, whatever their nesting and their mix of types.
- `records` extracts the hits from that batch, and reports the records that do not fit its columns.
"""
