"""Read TREC runs and TREC judgements.

`file_reader` calls this reader for a file, or for one task's slice (share) of a large file. In this module, a *run* is
a TREC file of hits, and not a run of nightfuse. A run has a line for each hit, and judgements have a line for each
grade:

    query Q0 document rank score tag
    query 0 document grade

Any number of spaces and tabs may separate the fields, which a CSV parser cannot handle. So the lines are split with
NumPy, a whole chunk at a time.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.errors import DumpError
from nightfuse.internal.arrays import compute_offsets, to_numpy_mask
from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.dumps.formats.source import Chunk, SourceFile
from nightfuse.internal.dumps.schema import conversion, row_extraction
from nightfuse.internal.dumps.schema.nested_columns import list_leaf_columns
from nightfuse.internal.dumps.schema.raw_rows import BadRow, RawRows

# The position of each field on a line, from 0.
_Q0_POSITION = 1
_TAG_POSITION = 5
_UNTAGGED_RUN_POSITIONS = {"query_id": 0, "doc_id": 2, "rank": 3, "score": 4}
_RUN_POSITIONS = {**_UNTAGGED_RUN_POSITIONS, "tag": _TAG_POSITION}
_JUDGEMENT_POSITIONS = {"query_id": 0, "doc_id": 2, "score": 3}
_FIELDS_PER_HIT = 6
_FIELDS_PER_JUDGEMENT = 4
# If the line end between two untagged hits is lost, the first's score and the second's query merge: 5 + 5 - 1 fields.
_MIN_FIELDS_OF_JOINED_HITS = 9

# A run has tags if one of this many first lines has a tag.
_TAG_SAMPLE_LINES = 20
# The tag is normally the run's name, so a few different tags suggest that several runs were put into one file. If the
# first lines have more different tags than this, we take the tag for a note on each hit, and ignore it.
_MAX_RUN_NAMES = 15


class _SplitLines:
    r"""Lines that are split into fields at white space, without copying their bytes.

    Attributes:
        field_counts: The number of fields on each line.

    Example:
        >>> lines = _SplitLines(b"q1  Q0 d7\n\nq2\tQ0 d2\n")
        >>> lines.field_counts.tolist()
        [3, 0, 3]
        >>> lines.take_field(np.array([0, 2]), position=2).to_pylist()
        ['d7', 'd2']
    """

    def __init__(self, data: bytes) -> None:
        characters = np.frombuffer(data, np.uint8)
        is_space = characters <= ord(" ")
        # The edges are the offsets at which a field starts or ends. As the offsets of a string array over the same
        # bytes, they make its even items the fields, and its odd items the gaps between them.
        # For b"q1  Q0\n", the edges are [0, 2, 4, 6], and the items are "q1", "  " and "Q0".
        edges = np.flatnonzero(np.diff(is_space, prepend=True)).astype(np.int32)
        self._fields_and_gaps = pa.StringArray.from_buffers(
            max(len(edges) - 1, 0), pa.py_buffer(edges), pa.py_buffer(data)
        )
        field_starts = edges[::2]
        line_ends = np.flatnonzero(characters == ord("\n"))
        self.field_counts = np.diff(np.searchsorted(field_starts, line_ends), prepend=0)
        self._first_field_of_line = compute_offsets(self.field_counts)[:-1]

    def take_field(self, lines: np.ndarray, position: int) -> pa.Array:
        """Return one field of each of some lines, which must all have it. `lines` holds indices, or is a mask."""
        return self._fields_and_gaps.take(2 * (self._first_field_of_line[lines] + position))


def read_trec(source: SourceFile, read_options: ReadOptions) -> Iterator[RawRows]:
    """Yield the hits or the judgements in this task's slice of a TREC file.

    A line with the wrong number of fields is passed on as a bad row.

    Raises:
        DumpError: The file is cut off inside a line, or a line holds two hits.
    """
    if read_options.content_kind == "judgements":
        positions = _JUDGEMENT_POSITIONS
    elif _collect_tags(source.head_lines[:_TAG_SAMPLE_LINES]):
        # Some runs have no tags. In a run that has them, a line without one has lost its end.
        positions = _RUN_POSITIONS
    else:
        positions = _UNTAGGED_RUN_POSITIONS

    # The format fixes the columns, so the `columns` setting does not apply.
    schema = pa.schema(dict.fromkeys(positions, pa.string()))
    mapping = row_extraction.infer_column_mapping(
        schema, "trec", read_options.model_copy(update={"columns": {}}), source.partitions
    )
    if "tag" in positions and len(_collect_tags(source.head_lines)) <= _MAX_RUN_NAMES:
        # A label column is one whose value tells apart several lists for the same query. With the tag as such a column,
        # `validation.list_labels` notices a file that holds several runs.
        tag_column = list_leaf_columns(schema)[-1]
        mapping = replace(mapping, label_columns=(*mapping.label_columns, tag_column))

    for chunk in source.read_slice_chunks():
        yield _parse_chunk(chunk, positions, mapping, source.partitions)


def _collect_tags(numbered_lines: list[tuple[int, str]]) -> set[str]:
    rows = (line.split(maxsplit=_FIELDS_PER_HIT) for _, line in numbered_lines)
    return {fields[_TAG_POSITION] for fields in rows if len(fields) > _TAG_POSITION}


def _parse_chunk(
    chunk: Chunk, positions: dict[str, int], mapping: row_extraction.ColumnMapping, partitions: dict[str, str]
) -> RawRows:
    """Split a chunk's lines into columns, skip blank lines and comments, and set malformed lines aside."""
    lines = _SplitLines(chunk.data)
    has_data = lines.field_counts > 0
    if b"# " in chunk.data:
        nonblank_lines = np.flatnonzero(has_data)
        is_comment = to_numpy_mask(pc.equal(lines.take_field(nonblank_lines, 0), "#"))
        comment_lines = nonblank_lines[is_comment]
        has_data[comment_lines] = False

    if positions is _JUDGEMENT_POSITIONS:
        is_valid = has_data & (lines.field_counts == _FIELDS_PER_JUDGEMENT)
        expected = "TREC's judgements have 4"
    else:
        required_field_count = max(positions.values()) + 1
        is_valid = has_data & (lines.field_counts >= required_field_count)
        expected = "TREC has 6: query, Q0, document, rank, score, tag"
    _refuse_joined_hits(chunk, lines, is_valid)

    # trec_eval allows fields after the tag. But a number in the tag's place means that the doc id has a space in it,
    # which has shifted the later fields.
    long_lines = np.flatnonzero(is_valid & (lines.field_counts > _FIELDS_PER_HIT))
    tags_as_numbers = conversion.parse_numbers(lines.take_field(long_lines, _TAG_POSITION), "tag")
    tag_is_text = np.isnan(tags_as_numbers)
    is_valid[long_lines] = tag_is_text

    bad_rows = _build_bad_rows(chunk, lines, np.flatnonzero(has_data & ~is_valid), expected)
    line_of_row = np.flatnonzero(is_valid)
    batch = pa.record_batch({name: lines.take_field(line_of_row, positions[name]) for name in mapping.columns_to_read})
    return row_extraction.extract_rows(
        batch, mapping, lambda row: f"line {chunk.first_line + line_of_row[row]}", bad_rows, partitions
    )


def _refuse_joined_hits(chunk: Chunk, lines: _SplitLines, is_valid: np.ndarray) -> None:
    """Refuse a line whose `Q0` comes again where a second hit would have it, since that hit would be lost.

    For example, `q1 Q0 d7 1 0.9 bm25` and `q2 Q0 d2 1 0.8 bm25` without a line end between them become:

        q1 Q0 d7 1 0.9 bm25q2 Q0 d2 1 0.8 bm25
    """
    long_lines = np.flatnonzero(is_valid & (lines.field_counts >= _MIN_FIELDS_OF_JOINED_HITS))
    if not long_lines.size:
        return
    q0 = lines.take_field(long_lines, _Q0_POSITION)
    follows_untagged_hit = pc.equal(q0, lines.take_field(long_lines, _TAG_POSITION))
    follows_tagged_hit = pc.equal(q0, lines.take_field(long_lines, _TAG_POSITION + 1))
    joined_lines = long_lines[to_numpy_mask(pc.or_(follows_untagged_hit, follows_tagged_hit))]
    if joined_lines.size:
        raise DumpError(
            f"line {chunk.first_line + joined_lines[0]} holds two hits, as happens when shards are joined without a "
            "line end between them. Use the shards' folder as the path instead."
        )


def _build_bad_rows(chunk: Chunk, lines: _SplitLines, bad_lines: np.ndarray, expected: str) -> list[BadRow]:
    """Describe the lines that have the wrong number of fields. `expected` says how many they should have."""
    if not bad_lines.size:
        return []
    texts = chunk.data.split(b"\n")
    return [
        chunk.build_bad_row(line, f"{lines.field_counts[line]} fields where {expected}", texts[line].decode())
        for line in bad_lines.tolist()
    ]
