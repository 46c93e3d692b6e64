"""Arrow batches of any shape as rows of hits. Every format, and every DataFrame, comes through here."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from types import MappingProxyType

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.errors import DumpError
from nightfuse.internal.arrays import compute_list_indices, compute_positions, factorize_strings, to_numpy_mask
from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.dumps.schema import column_roles, name_rules, value_heuristics
from nightfuse.internal.dumps.schema.nested_columns import LeafColumn, extract_leaf_values, list_leaf_columns
from nightfuse.internal.dumps.schema.raw_rows import BadRow, FileLayout, RawRows
from nightfuse.internal.dumps.schema.value_heuristics import cast_to_strings

Sample = Callable[[], pa.RecordBatch]
PartitionValues = Mapping[str, str]
_NONE: PartitionValues = MappingProxyType({})
_MOST_RIVALS_SAMPLED = 20


@dataclass(frozen=True)
class ColumnMapping:
    """Where in a schema each thing is found."""

    layout: FileLayout
    column_by_role: dict[str, LeafColumn]
    label_columns: tuple[LeafColumn, ...] = ()
    where: tuple[tuple[LeafColumn, str], ...] = ()

    @cached_property
    def columns_to_read(self) -> list[str]:
        """Those that must be read."""
        leaves = [*self.column_by_role.values(), *self.label_columns, *(leaf for leaf, _ in self.where)]
        return list(dict.fromkeys(leaf.path[0] for leaf in leaves if leaf.steps))


def infer_column_mapping(
    schema: pa.Schema,
    format: str,
    read_options: ReadOptions,
    partitions: PartitionValues = _NONE,
    sample: Sample | None = None,
) -> ColumnMapping:
    """`sample` gives the first rows, if they can be had. It is called only where names leave a doubt."""
    leaves = list_leaf_columns(schema) + [
        LeafColumn((name,), pa.string()) for name in partitions if name not in schema.names
    ]
    first_rows = cache(sample) if sample else None

    def seen(query: LeafColumn, doc: LeafColumn, other: LeafColumn) -> tuple[np.ndarray, pa.Array, pa.Array]:
        """The first hits' queries, doc ids and values of another column."""
        assert first_rows
        rows = extract_rows(
            first_rows(),
            ColumnMapping(FileLayout(format, {}), {"query_id": query, "doc_id": doc}, (other,)),
            str,
            (),
            partitions,
        )
        head = slice(value_heuristics.SAMPLE_ROWS)
        return (
            factorize_strings(cast_to_strings(rows.query_ids[head])),
            rows.doc_ids[head],
            rows.extra_columns[other.name][head],
        )

    def narrowed(query: LeafColumn, docs: list[LeafColumn]) -> list[LeafColumn]:
        weak = [leaf for leaf in docs if column_roles.is_plain_id(leaf) and leaf.path != leaf.container_path]
        if not (first_rows and len(weak) == 1):
            return docs
        queries, ids, _ = seen(query, weak[0], weak[0])
        rivals = [leaf for leaf in _rivals(leaves, query, weak[0]) if leaf not in docs][:_MOST_RIVALS_SAMPLED]
        if len(docs) > 1 and value_heuristics.is_serial(ids, queries):
            return [leaf for leaf in docs if leaf != weak[0]]
        return docs + [
            leaf
            for leaf in rivals
            if value_heuristics.is_likelier_document(seen(query, weak[0], leaf)[2], ids, queries)
        ]

    roles = column_roles.choose(leaves, read_options, narrowed)
    if duplicated := [leaf.name for leaf in roles.values() if schema.names.count(leaf.path[0]) > 1]:
        raise DumpError(f"it has two columns named {duplicated[0]!r}. Rename one.")
    chosen = {role: leaf.name for role, leaf in roles.items()}
    if read_options.content_kind == "texts":
        return ColumnMapping(FileLayout(format, chosen), {"query_id": roles["doc_id"], **roles})
    query, doc = roles["query_id"], roles["doc_id"]
    spare = [
        leaf
        for leaf in leaves
        if _describes(leaf, doc) and leaf not in roles.values() and schema.names.count(leaf.path[0]) < 2
    ]

    def is_label(leaf: LeafColumn) -> bool:
        if len(leaf.path) > len(doc.path) or name_rules.is_shard(leaf.path[-1]):
            return False
        if name_rules.is_list_label_name(leaf.path[-1]) or not leaf.steps:
            return True
        if not first_rows or pa.types.is_floating(leaf.type) or leaf.depth < doc.depth - (doc.depth > query.depth):
            return False
        queries, _, values = seen(query, doc, leaf)
        return value_heuristics.comes_in_blocks(values, queries)

    is_weak_id = (
        column_roles.is_plain_id(doc) and doc.path != doc.container_path and "doc_id" not in read_options.columns
    )
    layout = FileLayout(
        format,
        chosen,
        by_position=doc.depth > query.depth and not doc.in_map and "rank" not in roles,
        rank_is_guessed="rank" in roles.keys() - read_options.columns.keys()
        and not name_rules.is_name_for_role(roles["rank"].path[-1], "rank", groups=1)
        and not roles["rank"].in_map,
        rivals=_other_doc_columns(leaves, roles) if is_weak_id else None,
    )
    labels = tuple(filter(is_label, spare[:50])) if read_options.content_kind == "hits" else ()
    return ColumnMapping(layout, roles, labels, where_in([*spare, *roles.values()], read_options))


def where_in(leaves: Sequence[LeafColumn], read_options: ReadOptions) -> tuple[tuple[LeafColumn, str], ...]:
    found = {name: column_roles.named(name, leaves) for name in read_options.where}
    for name in (name for name, matches in found.items() if len(matches) != 1):
        known = ", ".join(repr(leaf.name) for leaf in leaves[:20])
        raise DumpError(f"`where` names {name!r}, which is not one of its columns: {known}.")
    return tuple((matches[0], read_options.where[name]) for name, matches in found.items())


def _describes(leaf: LeafColumn, doc: LeafColumn) -> bool:
    """Whether it has one value for each hit, or for a whole list of them."""
    return doc.container_path[: len(leaf.container_path)] == leaf.container_path and leaf.depth <= doc.depth


def _rivals(leaves: Sequence[LeafColumn], query: LeafColumn, doc: LeafColumn) -> list[LeafColumn]:
    beside = [
        leaf for leaf in leaves if (leaf.container_path, leaf.depth) == (doc.container_path, doc.depth) and leaf.steps
    ]
    return [leaf for leaf in beside if leaf not in (query, doc) and name_rules.is_id(leaf.path[-1])]


def _other_doc_columns(leaves: Sequence[LeafColumn], roles: dict[str, LeafColumn]) -> tuple[str, ...]:
    """Name the columns that could replace `id` as the doc id: those named like ids, or else all unused ones."""
    doc = roles["doc_id"]
    candidates = _rivals(leaves, roles["query_id"], doc)
    if not candidates:
        beside = [leaf for leaf in leaves if leaf.container_path == doc.container_path and leaf.steps]
        candidates = [leaf for leaf in beside if not pa.types.is_floating(leaf.type)]
    return tuple(leaf.name for leaf in candidates if leaf not in roles.values())


def extract_rows(
    batch: pa.RecordBatch,
    shape: ColumnMapping,
    place: Callable[[int], str],
    broken: Sequence[BadRow] = (),
    partitions: PartitionValues = _NONE,
) -> RawRows:
    """`place` says where a row of the batch stands."""
    query, doc = shape.column_by_role["query_id"], shape.column_by_role["doc_id"]
    wanted = {*shape.column_by_role.values(), *shape.label_columns, *(leaf for leaf, _ in shape.where)}
    cells = {
        leaf: extract_leaf_values(batch, leaf) if leaf.steps else (pa.repeat(partitions[leaf.name], len(batch)), [])
        for leaf in wanted
    }
    levels = cells[doc][1]
    # For each depth, the row of the batch that each value there belongs to.
    row_at = [np.arange(len(batch))] if levels or shape.where else []
    for lengths in levels:
        row_at.append(np.repeat(row_at[-1], lengths))
    if levels and (uneven := _uneven(len(batch), row_at, levels, [lengths for _, lengths in cells.values()])).any():
        kept, problem = np.flatnonzero(~uneven), "its parallel lists differ in length"
        more = [
            BadRow(place(row), problem, str(batch[query.path[0]][row]) if query.steps else "")
            for row in np.flatnonzero(uneven).tolist()
        ]
        even = pa.concat_batches([batch[:0], *(batch[row : row + 1] for row in kept.tolist())])
        return extract_rows(even, shape, lambda row: place(kept[row]), [*broken, *more], partitions)

    def per_hit(leaf: LeafColumn) -> pa.Array:
        values, index = cells[leaf][0], None
        for lengths in levels[leaf.depth :]:
            index = compute_list_indices(lengths) if index is None else np.repeat(index, lengths)
        if index is None:
            return values
        return pa.DictionaryArray.from_arrays(
            index, values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
        )

    hits = {role: per_hit(leaf) for role, leaf in shape.column_by_role.items()}
    others = {leaf.name: per_hit(leaf) for leaf in shape.label_columns} | {
        role: hits[role] for role in hits.keys() & {"text", "title"}
    }
    rows = RawRows(
        shape.layout, hits["query_id"], hits["doc_id"], hits.get("rank"), hits.get("score"), place, broken, None, others
    )
    if levels:
        position = compute_positions(levels[-1])
        rows = replace(rows, locate_row=lambda hit: f"{place(row_at[-1][hit])}, hit {position[hit]}")
    if doc.depth > query.depth:
        if any(lengths.max(initial=0) > 1 for lengths in levels[query.depth : -1]):
            raise DumpError(
                f"{'.'.join(doc.container_path)!r} holds several lists of hits for one query. Save one list a query."
            )
        is_empty = np.bincount(rows.query_ids.indices.to_numpy(), minlength=len(cells[query][0])) == 0
        for leaf, value in (condition for condition in shape.where if condition[0].depth == query.depth):
            is_empty &= _equals(cells[leaf][0], value)
        ranks = pa.array(position) if shape.layout.by_position else rows.ranks
        rows = replace(rows, ranks=ranks, queries_without_hits=rows.query_ids.dictionary.filter(is_empty))
    if shape.where:
        return _selected(rows, np.all([_equals(per_hit(leaf), value) for leaf, value in shape.where], axis=0))
    return rows


def _uneven(
    count: int, row_at: list[np.ndarray], levels: list[np.ndarray], others: list[list[np.ndarray]]
) -> np.ndarray:
    """The rows in which a list that runs beside the doc ids has another length."""
    uneven = np.zeros(count, bool)
    for depth, lengths in enumerate(levels):
        for other in (other for other in others if len(other) > depth):
            uneven[row_at[depth][other[depth] != lengths]] = True
        if uneven.any():
            break
    return uneven


def _equals(values: pa.Array, wanted: str) -> np.ndarray:
    if pa.types.is_timestamp(values.type) and len(wanted) == len("YYYY-MM-DD"):
        values = values.cast(pa.date32(), safe=False)
    wanted = wanted.lower() if pa.types.is_boolean(values.type) else wanted
    return to_numpy_mask(pc.equal(pc.utf8_trim_whitespace(cast_to_strings(values)), wanted))


def _selected(rows: RawRows, chosen: np.ndarray) -> RawRows:
    kept = np.flatnonzero(chosen)
    taken = {
        name: getattr(rows, name).take(kept)
        for name in ("query_ids", "doc_ids", "ranks", "scores")
        if getattr(rows, name) is not None
    }
    others = {name: values.take(kept) for name, values in rows.extra_columns.items()}
    return replace(
        rows,
        **taken,
        extra_columns=others,
        locate_row=lambda row: rows.locate_row(kept[row]),
        unselected=len(chosen) - len(kept),
    )
