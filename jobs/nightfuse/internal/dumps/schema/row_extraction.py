"""Turn Arrow batches of any shape into one row for each hit.

The readers of tabular files, JSON and DataFrames all use this module in two steps. They call `infer_column_mapping` for
a schema, and then `extract_rows` for each batch that has this schema. A column's *role* is what it holds, such as
`doc_id`. A *leaf* is a column of plain values, and its `depth` is the number of lists around it (see `nested_columns`).

Example:
    >>> batch = pa.RecordBatch.from_pylist([{"qid": "q1", "doc_ids": ["d7", "d2"]}])
    >>> mapping = infer_column_mapping(batch.schema, "jsonl", ReadOptions())
    >>> rows = extract_rows(batch, mapping, lambda row: f"line {row + 1}")
    >>> rows.query_ids.to_pylist(), rows.doc_ids.to_pylist(), rows.ranks.to_pylist()
    (['q1', 'q1'], ['d7', 'd2'], [1, 2])
    >>> rows.locate_row(1)
    'line 1, hit 2'
"""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from types import MappingProxyType
from typing import get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.errors import DumpError
from nightfuse.internal.arrays import (
    compute_list_indices,
    compute_positions,
    concat_batches,
    factorize_strings,
    to_numpy_mask,
)
from nightfuse.internal.config.ranking import ColumnRole, ReadOptions
from nightfuse.internal.dumps.schema import (
    column_candidates,
    column_roles,
    metadata_columns,
    name_rules,
    text_columns,
    value_heuristics,
)
from nightfuse.internal.dumps.schema.nested_columns import (
    LeafColumn,
    extract_leaf_values,
    list_leaf_columns,
    mark_null_lists,
)
from nightfuse.internal.dumps.schema.raw_rows import BadRow, FileLayout, RawRows
from nightfuse.internal.dumps.schema.value_heuristics import cast_to_strings

# A file in the folder `model=e5/` has the partition values `{"model": "e5"}`. They count as columns.
PartitionValues = Mapping[str, str]
_NO_PARTITIONS: PartitionValues = MappingProxyType({})

# Each column that is tested costs a pass over the sample, so only this many are tested in a very wide table.
_MAX_DOC_ID_ALTERNATIVES = 20
_MAX_LABEL_CANDIDATES = 50


@dataclass(frozen=True)
class ColumnMapping:
    """The columns of one schema that are needed, and what each is needed for.

    Attributes:
        layout: A summary of the mapping, which travels with the extracted rows.
        column_by_role: The column for each role that the schema has, such as `doc_id`.
        label_columns: Columns such as `model` that may show that the file mixes several lists for one query. For
            texts, they are the other columns that could be the id.
        where: The `where` setting, as pairs of a column and the text that it has to equal.
        metadata_columns: The top-level columns that hold the metadata of texts, or None if no metadata is read.
        depends_on_values: Whether the file's first rows helped to decide, so that the mapping may not suit other files.
    """

    layout: FileLayout
    column_by_role: dict[str, LeafColumn]
    label_columns: tuple[LeafColumn, ...] = ()
    where: tuple[tuple[LeafColumn, str], ...] = ()
    metadata_columns: tuple[str, ...] | None = None
    depends_on_values: bool = False

    @cached_property
    def leaves(self) -> list[LeafColumn]:
        """All of the mapping's columns, each once."""
        where_columns = [leaf for leaf, _ in self.where]
        return list(dict.fromkeys([*self.column_by_role.values(), *self.label_columns, *where_columns]))

    @cached_property
    def columns_to_read(self) -> list[str]:
        """The names of the top-level columns that a batch has to contain. A reader may skip all others."""
        names = [leaf.path[0] for leaf in self.leaves if not leaf.is_partition]
        return list(dict.fromkeys([*names, *(self.metadata_columns or ())]))


# Inferring the mapping

# A dump can have thousands of small files with one schema, and matching their column names would take longer than
# decoding them. So the latest mappings are kept, each after the arguments that it was inferred from.
_recent_mappings = deque[tuple[tuple, ColumnMapping]](maxlen=8)


def infer_column_mapping(
    schema: pa.Schema,
    format: str,
    read_options: ReadOptions,
    partitions: PartitionValues = _NO_PARTITIONS,
    sample: Callable[[], pa.RecordBatch] | None = None,
) -> ColumnMapping:
    """Work out which columns of a schema to read, and what each of them means.

    Args:
        schema: The schema of the file's batches.
        format: The name of the file's format, which is recorded in the layout.
        read_options: The dump's settings.
        partitions: The file's partition values.
        sample: A function that returns the file's first rows, if they are available. It is called at most once, and
            only if the names leave a doubt.

    Raises:
        DumpError: A column that is needed is missing or ambiguous.
    """
    arguments = (format, sample is None, list(partitions), read_options, schema)
    for earlier_arguments, mapping in list(_recent_mappings):
        if earlier_arguments == arguments:
            return mapping

    first_rows = _Sample(sample, partitions) if sample else None
    mapping = _build_mapping(schema, format, read_options, partitions, first_rows)
    if first_rows and first_rows.was_needed:
        return replace(mapping, depends_on_values=True)
    _recent_mappings.appendleft((arguments, mapping))
    return mapping


def _build_mapping(
    schema: pa.Schema, format: str, read_options: ReadOptions, partitions: PartitionValues, first_rows: "_Sample | None"
) -> ColumnMapping:
    leaves = list_leaf_columns(schema)
    leaves += [LeafColumn((name,), pa.string()) for name in partitions if name not in schema.names]

    if isinstance(read_options, text_columns.TextReadOptions):
        column_by_role = text_columns.choose_text_columns(leaves, read_options)
    else:
        column_by_role = column_roles.choose_columns(leaves, read_options, partial(_review_doc_ids, leaves, first_rows))
    for leaf in column_by_role.values():
        if schema.names.count(leaf.path[0]) > 1:
            raise DumpError(f"there are two columns named {leaf.name!r}. Rename one of them.")

    if isinstance(read_options, text_columns.TextReadOptions):
        other_ids = tuple(text_columns.find_id_alternatives(leaves, column_by_role["doc_id"], read_options))
        names = {role: leaf.name for role, leaf in column_by_role.items()}
        layout = FileLayout(format, names, doc_id_alternatives=tuple(leaf.name for leaf in other_ids))
        # `extract_rows` needs a query id, which a text does not have, so the text's own id takes that role too.
        column_by_role = {"query_id": column_by_role["doc_id"], **column_by_role}
        if not read_options.metadata:
            return ColumnMapping(layout, column_by_role, other_ids)
        stored_names = [name for name in read_options.metadata if name not in partitions or name in schema.names]
        metadata = metadata_columns.choose_metadata_columns(stored_names, schema.names)
        return ColumnMapping(layout, column_by_role, other_ids, metadata_columns=metadata)

    query_id = column_by_role["query_id"]
    doc_id = column_by_role["doc_id"]
    spare_columns = [
        leaf
        for leaf in leaves
        if _has_value_for_each_hit(leaf, doc_id)
        and leaf not in column_by_role.values()
        and schema.names.count(leaf.path[0]) < 2
    ]
    label_columns: tuple[LeafColumn, ...] = ()
    if read_options.content_kind == "hits":
        candidates = spare_columns[:_MAX_LABEL_CANDIDATES]
        label_columns = tuple(leaf for leaf in candidates if _could_be_label(leaf, query_id, doc_id, first_rows))
    where = column_roles.resolve_where_conditions([*spare_columns, *column_by_role.values()], read_options)
    layout = _build_layout(format, leaves, column_by_role, read_options)
    return ColumnMapping(layout, column_by_role, label_columns, where)


@dataclass
class _Sample:
    """A file's first rows, which are read only when they are needed."""

    read_batch: Callable[[], pa.RecordBatch]
    partitions: PartitionValues
    was_needed: bool = False

    @cached_property
    def batch(self) -> pa.RecordBatch:
        """The rows."""
        self.was_needed = True
        return self.read_batch()

    def extract_hits(
        self, query_id: LeafColumn, doc_id: LeafColumn, other: LeafColumn
    ) -> tuple[np.ndarray, pa.Array, pa.Array]:
        """Return three parallel arrays for the first hits: a code for the query, the doc id, and the column `other`."""
        mapping = ColumnMapping(FileLayout("sample", {}), {"query_id": query_id, "doc_id": doc_id}, (other,))
        rows = extract_rows(self.batch, mapping, locate_record=str, partitions=self.partitions)
        head = slice(value_heuristics.SAMPLE_ROWS)
        query_codes = factorize_strings(cast_to_strings(rows.query_ids[head]))
        return query_codes, rows.doc_ids[head], rows.extra_columns[other.name][head]


def _is_doubtful_doc_id(leaf: LeafColumn) -> bool:
    """Tell whether a column is a field called just `id`. A plain list called `ids` is not in doubt."""
    return column_candidates.is_generic_id(leaf) and not leaf.is_plain_list


def _review_doc_ids(
    leaves: Sequence[LeafColumn], sample: _Sample | None, query_id: LeafColumn, candidates: list[LeafColumn]
) -> list[LeafColumn]:
    """Revise the doc id candidates by their values, if one of them is called just `id`.

    That column is dropped if it counts the rows and there is another candidate. Otherwise, any identifier that behaves
    more like a doc id is added, which makes the choice ambiguous and leaves it to the user.
    """
    doubtful = [leaf for leaf in candidates if _is_doubtful_doc_id(leaf)]
    if sample is None or len(doubtful) != 1:
        return candidates
    id_column = doubtful[0]
    query_codes, ids, _ = sample.extract_hits(query_id, id_column, id_column)
    if len(candidates) > 1 and value_heuristics.is_row_counter(ids, query_codes):
        return [leaf for leaf in candidates if leaf != id_column]

    identifiers = column_candidates.find_other_identifiers(leaves, query_id, id_column)
    alternatives = [leaf for leaf in identifiers if leaf not in candidates]
    revised = list(candidates)
    for alternative in alternatives[:_MAX_DOC_ID_ALTERNATIVES]:
        _, _, values = sample.extract_hits(query_id, id_column, alternative)
        if value_heuristics.is_likelier_doc_id(values, ids, query_codes):
            revised.append(alternative)
    return revised


def _has_value_for_each_hit(leaf: LeafColumn, doc_id: LeafColumn) -> bool:
    """Tell whether a column belongs to the hit itself, or to a record around the list of hits."""
    encloses_hits = doc_id.container_path[: len(leaf.container_path)] == leaf.container_path
    return encloses_hits and leaf.depth <= doc_id.depth


def _could_be_label(leaf: LeafColumn, query_id: LeafColumn, doc_id: LeafColumn, sample: _Sample | None) -> bool:
    """Tell whether a spare column may say which of several lists for one query a hit belongs to."""
    # A column that is nested more deeply than the doc id describes the document, and shards are parts of one list.
    if len(leaf.path) > len(doc_id.path) or name_rules.is_shard_name(leaf.field_name):
        return False
    if name_rules.is_list_label_name(leaf.field_name) or leaf.is_partition:
        return True

    # A column with any other name is judged by its values, if it belongs to the hit or to the hit's own list.
    list_depth = doc_id.depth - 1 if doc_id.depth > query_id.depth else doc_id.depth
    if sample is None or pa.types.is_floating(leaf.type) or leaf.depth < list_depth:
        return False
    query_codes, _, values = sample.extract_hits(query_id, doc_id, leaf)
    return value_heuristics.could_label_lists(values, query_codes)


def _build_layout(
    format: str, leaves: Sequence[LeafColumn], column_by_role: dict[str, LeafColumn], read_options: ReadOptions
) -> FileLayout:
    """Summarize the chosen columns, and note the guesses that validation has to confirm."""
    rank = column_by_role.get("rank")
    rank_is_guessed = (
        rank is not None
        and "rank" not in read_options.columns
        and not rank.in_map
        and not name_rules.is_name_for_role(rank.field_name, "rank", groups=1)
    )
    doc_id_alternatives = None
    if _is_doubtful_doc_id(column_by_role["doc_id"]) and "doc_id" not in read_options.columns:
        doc_id_alternatives = column_candidates.list_doc_id_alternatives(leaves, column_by_role)
    return FileLayout(
        format,
        {role: leaf.name for role, leaf in column_by_role.items()},
        by_position=rank is None and column_roles.has_list_positions(column_by_role),
        rank_is_guessed=rank_is_guessed,
        doc_id_alternatives=doc_id_alternatives,
    )


# Extracting the rows


def extract_rows(
    batch: pa.RecordBatch,
    mapping: ColumnMapping,
    locate_record: Callable[[int], str],
    malformed_rows: Sequence[BadRow] = (),
    partitions: PartitionValues = _NO_PARTITIONS,
) -> RawRows:
    """Flatten a batch to one row for each hit, and keep the rows that the `where` setting selects.

    Args:
        batch: Records of the file. Each may be one hit, or may hold a list of hits.
        mapping: The mapping that `infer_column_mapping` returned for the batch's schema.
        locate_record: Takes a record's index in the batch and returns its place in the file, such as "line 3".
        malformed_rows: The rows that the reader could not parse. They are passed on unchanged.
        partitions: The file's partition values.

    Raises:
        DumpError: A record has several lists of hits for one query.
    """
    columns = _FlattenedColumns(batch, mapping, partitions)
    if columns.list_lengths:
        is_uneven = columns.mark_uneven_records()
        if is_uneven.any():
            return _extract_even_records(batch, is_uneven, mapping, locate_record, malformed_rows, partitions)

    values_by_role = {role: columns.repeat_for_each_hit(leaf) for role, leaf in mapping.column_by_role.items()}
    extra_columns = {leaf.name: columns.repeat_for_each_hit(leaf) for leaf in mapping.label_columns}
    extra_columns |= {role: values_by_role[role] for role in values_by_role.keys() - set(get_args(ColumnRole))}
    rows = RawRows(
        layout=mapping.layout,
        query_ids=values_by_role["query_id"],
        doc_ids=values_by_role["doc_id"],
        ranks=values_by_role.get("rank"),
        scores=values_by_role.get("score"),
        locate_row=locate_record,
        malformed_rows=malformed_rows,
        extra_columns=extra_columns,
    )
    if mapping.metadata_columns is not None:
        rows = replace(rows, records=metadata_columns.convert_to_records(batch, mapping.metadata_columns, partitions))
    if columns.list_lengths:
        rows = _add_list_details(rows, batch, columns, mapping)
    if mapping.where:
        matches = [_mark_equal_to(columns.repeat_for_each_hit(leaf), text) for leaf, text in mapping.where]
        rows = _select_rows(rows, np.all(matches, axis=0))
    return rows


class _FlattenedColumns:
    """The columns of one batch that a mapping needs, each flattened to an array of plain values.

    Attributes:
        values: Each column's values. A column outside the list of hits has fewer values than there are hits.
        list_lengths: For each level of lists around the doc ids, outermost first, the lengths of the lists. It is empty
            if each record is one hit.
        record_indices: For each of those levels and then for the hits, the index of the record that each item is in.
    """

    def __init__(self, batch: pa.RecordBatch, mapping: ColumnMapping, partitions: PartitionValues) -> None:
        self.values: dict[LeafColumn, pa.Array] = {}
        self._lengths_by_column: dict[LeafColumn, list[np.ndarray]] = {}
        for leaf in mapping.leaves:
            if leaf.is_partition:
                self.values[leaf] = pa.repeat(partitions[leaf.name], len(batch))
            else:
                self.values[leaf], self._lengths_by_column[leaf] = extract_leaf_values(batch, leaf)
        self.list_lengths = self._lengths_by_column.get(mapping.column_by_role["doc_id"], [])
        self.record_indices = [np.arange(len(batch))] if self.list_lengths else []
        for lengths in self.list_lengths:
            self.record_indices.append(np.repeat(self.record_indices[-1], lengths))

    def mark_uneven_records(self) -> np.ndarray:
        """Mark the records in which a parallel list, such as the scores, is not as long as the list of doc ids."""
        is_uneven = np.zeros(len(self.record_indices[0]), bool)
        for level, expected_lengths in enumerate(self.list_lengths):
            for lengths_by_level in self._lengths_by_column.values():
                if level < len(lengths_by_level):
                    differs = lengths_by_level[level] != expected_lengths
                    is_uneven[self.record_indices[level][differs]] = True
            if is_uneven.any():
                # Below a level that differs, the columns' lists no longer line up and cannot be compared.
                break
        return is_uneven

    def repeat_for_each_hit(self, leaf: LeafColumn) -> pa.Array:
        """Return a column with one value for each hit. Repeated values come as a dictionary array, to avoid copies."""
        values = self.values[leaf]
        inner_levels = self.list_lengths[leaf.depth :]
        if not inner_levels:
            return values
        indices = compute_list_indices(inner_levels[0])
        for lengths in inner_levels[1:]:
            indices = np.repeat(indices, lengths)
        if pa.types.is_dictionary(values.type):
            values = values.dictionary_decode()
        return pa.DictionaryArray.from_arrays(indices, values)


def _extract_even_records(
    batch: pa.RecordBatch,
    is_uneven: np.ndarray,
    mapping: ColumnMapping,
    locate_record: Callable[[int], str],
    malformed_rows: Sequence[BadRow],
    partitions: PartitionValues,
) -> RawRows:
    """Report the records whose parallel lists differ in length as malformed, and extract the others."""
    query_id = mapping.column_by_role["query_id"]
    malformed_rows = list(malformed_rows)
    for record in np.flatnonzero(is_uneven).tolist():
        query = "" if query_id.is_partition else str(batch[query_id.path[0]][record])
        malformed_rows.append(BadRow(locate_record(record), "its parallel lists differ in length", query))
    kept = np.flatnonzero(~is_uneven)
    # The records are sliced and joined, because Arrow cannot filter every type that a batch may contain.
    even_batch = concat_batches([batch[:0], *(batch[record : record + 1] for record in kept.tolist())])
    return extract_rows(even_batch, mapping, lambda record: locate_record(kept[record]), malformed_rows, partitions)


def _add_list_details(
    rows: RawRows, batch: pa.RecordBatch, columns: _FlattenedColumns, mapping: ColumnMapping
) -> RawRows:
    """Add what only hits inside lists have: a position, which may be their rank, and queries whose list is empty."""
    positions = compute_positions(columns.list_lengths[-1])
    record_of_hit = columns.record_indices[-1]
    locate_record = rows.locate_row
    rows = replace(rows, locate_row=lambda hit: f"{locate_record(record_of_hit[hit])}, hit {positions[hit]}")

    query_id = mapping.column_by_role["query_id"]
    doc_id = mapping.column_by_role["doc_id"]
    if doc_id.depth <= query_id.depth:
        # Each hit in the list names its own query, so the list is not one query's ranking.
        return rows
    if any(lengths.max(initial=0) > 1 for lengths in columns.list_lengths[query_id.depth : -1]):
        list_name = ".".join(doc_id.container_path)
        raise DumpError(f"{list_name!r} holds several lists of hits for one query. Save one list for each query.")

    has_no_hits = np.bincount(rows.query_ids.indices.to_numpy(), minlength=len(columns.values[query_id])) == 0
    for leaf, text in mapping.where:
        if leaf.depth == query_id.depth:
            has_no_hits &= _mark_equal_to(columns.values[leaf], text)
    ranks = pa.array(positions) if mapping.layout.by_position else rows.ranks
    has_null_list = bool(has_no_hits.any() and mark_null_lists(batch, doc_id, query_id.depth)[has_no_hits].any())
    queries_without_hits = rows.query_ids.dictionary.filter(has_no_hits)
    return replace(rows, ranks=ranks, queries_without_hits=queries_without_hits, has_null_list=has_null_list)


def _mark_equal_to(values: pa.Array, text: str) -> np.ndarray:
    """Mark the values that equal a `where` condition's text. A date matches every timestamp of its day."""
    if pa.types.is_timestamp(values.type) and len(text) == len("YYYY-MM-DD"):
        values = values.cast(pa.date32(), safe=False)
    if pa.types.is_boolean(values.type):
        text = text.lower()
    return to_numpy_mask(pc.equal(pc.utf8_trim_whitespace(cast_to_strings(values)), text))


def _select_rows(rows: RawRows, is_selected: np.ndarray) -> RawRows:
    kept = np.flatnonzero(is_selected)
    locate_original_row = rows.locate_row
    return replace(
        rows,
        **{name: values.take(kept) for name, values in rows.hit_arrays.items()},
        extra_columns={name: values.take(kept) for name, values in rows.extra_columns.items()},
        locate_row=lambda row: locate_original_row(kept[row]),
        unselected_count=len(is_selected) - len(kept),
    )
