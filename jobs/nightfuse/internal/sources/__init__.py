"""Where a model's lists for a night come from.

Compaction reads a model's dump. A `ListSource` then turns what was read into all of the model's lists for the night.
Everything after `compact` sees only those lists, and need not know how they came about.

- `protocol` defines the interface.
- `full_dump` is the source of a model whose dump holds all of its lists.
- `incremental` is the source of a model whose dump holds only the queries that were searched again.
- `night_texts` tells those which queries and documents the night has.
- `unknown_queries` finds the fresh lists whose query ids seem to be a mistake.

`stages.list_source` chooses the source, and `compact` and a repair use it.
"""
