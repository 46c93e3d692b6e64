"""Read the results of a FAISS search that were saved as NumPy arrays.

FAISS returns two arrays with a row for each query, best hit first: `I` holds the doc ids, and `D` the scores. A third
array, `query_ids`, may name the rows, which are otherwise numbered from 0. Only `I` is required. The arrays are either
in one `.npz` archive, or in separate files such as `run_I.npy` and `run_D.npy`.

`file_reader` calls these readers. An array's *role* is what it holds: `query_id`, `doc_id` or `score`. The arrays are
streamed a few rows at a time, and nothing is ever unpickled. They are not shared between tasks: the task with
`slice_index` 0 reads them all.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import PurePosixPath
from tokenize import TokenError
from typing import IO
from zipfile import ZipFile, ZipInfo

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy

from nightfuse.errors import DumpError, Remedy
from nightfuse.internal import files
from nightfuse.internal.arrays import compute_list_indices, compute_positions
from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.dumps import limits
from nightfuse.internal.dumps.formats.source import SourceFile
from nightfuse.internal.dumps.schema import name_rules
from nightfuse.internal.dumps.schema.raw_rows import ROW_NUMBER_COLUMN, FileLayout, RawRows

# A function that opens one array's bytes, and returns the stream and its length.
_Opener = Callable[[], tuple[IO[bytes], int]]

# A batch holds about this many bytes of doc ids. A narrow id counts as 8 bytes, which limits the number of hits too.
_BATCH_BYTES = 1 << 20
_MIN_BYTES_PER_ID = 8
# NumPy's codes for signed and unsigned integers, floats, text and bytes.
_READABLE_KINDS = "iufUS"


class _ArrayReader:
    """One array in the `.npy` format, which is read from top to bottom.

    Attributes:
        shape: The array's shape, which has one or two dimensions.
        dtype: The type of its items.

    Raises:
        DumpError: The array holds something other than numbers or texts.
        EOFError: The array's size does not match its header.
    """

    def __init__(self, name: str, open_array: _Opener) -> None:
        self._file, file_size = open_array()
        version = npy.read_magic(self._file)
        read_header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
        self.shape, is_column_major, self.dtype = read_header(self._file)

        if self.dtype.hasobject:
            raise DumpError(
                f"the array {name!r} holds pickled objects, which could run code. Save it with `.astype(str)`."
            )
        has_readable_items = self.dtype.kind in _READABLE_KINDS and self.dtype.itemsize > 0
        has_table_shape = len(self.shape) in (1, 2) and min(self.shape) >= 0
        if not (has_readable_items and has_table_shape):
            raise DumpError(f"the array {name!r} is not a table of numbers or texts.")
        if file_size - self._file.tell() != math.prod(self.shape) * self.dtype.itemsize:
            raise EOFError(f"the array {name!r} does not have the size that its header states")

        # An array that is stored column by column cannot be streamed row by row, so it is loaded whole.
        self._loaded = None
        if is_column_major:
            self._loaded = np.frombuffer(self._file.read(), self.dtype).reshape(self.shape, order="F")

    def read_rows(self, start: int, stop: int) -> pa.Array:
        """Return the items of some rows as one flat array. Each call must start where the previous one stopped."""
        if self._loaded is not None:
            items = self._loaded[start:stop].ravel()
        else:
            width = self.shape[1] if len(self.shape) == 2 else 1
            items = np.frombuffer(self._file.read((stop - start) * width * self.dtype.itemsize), self.dtype)
        # Arrow only accepts the machine's own byte order.
        return pa.array(items.astype(self.dtype.newbyteorder("="), copy=False))


def read_npz(source: SourceFile, read_options: ReadOptions) -> Iterator[RawRows]:
    """Yield the hits in an `.npz` archive.

    Raises:
        DumpError: The archive holds no arrays, or they cannot be understood as search results.
        EOFError: The archive is damaged. `open_source` turns this into a `DumpError`.
    """
    with _report_errors_as_damage(), ZipFile(source.raw) as archive:

        def open_member(member: ZipInfo) -> tuple[IO[bytes], int]:
            return archive.open(member), member.file_size

        openers = {}
        for member in archive.infolist():
            if not 0 <= member.header_offset < source.size:
                raise EOFError("its zip directory points outside the file")
            # Opening a member compares the two copies of its name. A damaged name would otherwise hide an array.
            archive.open(member).close()
            if member.filename.endswith(".npy"):
                openers[member.filename.removesuffix(".npy")] = partial(open_member, member)
        if not openers:
            raise DumpError(
                "the file is a zip archive without arrays, such as a spreadsheet or a PyTorch file. "
                "Unpack or convert it."
            )
        yield from _read_arrays(openers, "npz", source, read_options)


def read_npy(source: SourceFile, read_options: ReadOptions) -> Iterator[RawRows]:
    """Yield the hits in a group of `.npy` files that belong together.

    This is called for every file of the group. It reads the whole group for the first file, and nothing for the rest.

    Raises:
        DumpError: The arrays cannot be understood as search results.
        EOFError: A file is damaged. `open_source` turns this into a `DumpError`.
    """
    if source.file.is_companion_array:
        return
    with _report_errors_as_damage(), ExitStack() as open_files:

        def open_location(location: str) -> tuple[IO[bytes], int]:
            file = open_files.enter_context(files.open_file(location))
            return file, file.size()

        openers = {}
        for location in source.file.npy_group or [source.file.location]:
            name, _ = name_rules.split_array_name(PurePosixPath(location).stem)
            if name in openers:
                raise DumpError("the files' names do not say which arrays belong together. Name them I.npy and D.npy.")
            openers[name] = partial(open_location, location)
        yield from _read_arrays(openers, "npy", source, read_options)


@contextmanager
def _report_errors_as_damage() -> Iterator[None]:
    """Turn the many errors that NumPy and `zipfile` raise for damaged bytes into one that `open_source` knows."""
    try:
        yield
    except (ValueError, KeyError, TypeError, SyntaxError, TokenError, NotImplementedError, RuntimeError) as error:
        raise EOFError(str(error)) from None


def _read_arrays(
    openers: Mapping[str, _Opener], format: str, source: SourceFile, read_options: ReadOptions
) -> Iterator[RawRows]:
    """Yield the hits in a set of arrays, given an opener for each array by its name."""
    if source.slice_index > 0:
        return
    if read_options.content_kind != "hits" or read_options.where.keys() - source.partitions.keys():
        raise DumpError("NumPy arrays can only hold hits, and they have no columns for `where` to select by.")

    declared = dict[str, str](read_options.columns.items())
    name_by_role = _choose_arrays(openers, declared)
    if "doc_id" not in declared:
        _refuse_unused_id_array(list(openers), name_by_role)
    arrays = {role: _ArrayReader(name, openers[name]) for role, name in name_by_role.items()}
    query_count, hits_per_query = _check_shapes(arrays, name_by_role)
    if hits_per_query == 0:
        return

    layout = FileLayout(format, {"query_id": ROW_NUMBER_COLUMN, **name_by_role}, by_position=True)
    labels = {name: value for name, value in source.partitions.items() if name_rules.is_list_label_name(name)}
    bytes_per_query = hits_per_query * max(arrays["doc_id"].dtype.itemsize, _MIN_BYTES_PER_ID)
    queries_per_batch = max(1, _BATCH_BYTES // bytes_per_query)
    for start in range(0, query_count, queries_per_batch):
        stop = min(start + queries_per_batch, query_count)
        values = {role: array.read_rows(start, stop) for role, array in arrays.items()}
        list_lengths = np.full(stop - start, hits_per_query)
        query_ids = values.get("query_id", np.arange(start, stop))
        ranks = pa.array(compute_positions(list_lengths))
        source.fraction_read = stop / query_count
        yield RawRows(
            layout=layout,
            query_ids=pa.DictionaryArray.from_arrays(compute_list_indices(list_lengths), query_ids),
            doc_ids=values["doc_id"],
            ranks=ranks,
            scores=values.get("score"),
            locate_row=partial(_describe_element, start, hits_per_query),
            extra_columns={name: pa.repeat(value, len(ranks)) for name, value in labels.items()},
        )


def _choose_arrays(openers: Mapping[str, _Opener], declared: Mapping[str, str]) -> dict[str, str]:
    """Return the name of the array for each role that has one. `declared` is the `columns` setting."""
    name_by_role = {}
    for role in name_rules.FAISS_ARRAY_NAMES:
        candidates = _find_candidates(role, openers, declared)
        is_required = role == "doc_id" or role in declared
        if len(candidates) > 1 or (is_required and not candidates):
            all_names = ", ".join(map(repr, openers))
            raise DumpError(
                f"no single array holds the {role}. The arrays are {all_names}. Name the right one with ",
                Remedy(f"columns.{role}", "NAME"),
                ".",
            )
        if candidates:
            name_by_role[role] = candidates[0]
    return name_by_role


def _find_candidates(role: str, openers: Mapping[str, _Opener], declared: Mapping[str, str]) -> list[str]:
    """Return the names of the arrays that could hold a role."""
    names = list(openers)
    if role in declared:
        return [name for name in names if name == declared[role]]
    if role == "doc_id" and len(names) == 1 and not _is_named_for_role(names[0], "score"):
        return names
    candidates = [name for name in names if name not in declared.values() and _is_named_for_role(name, role)]
    if role == "query_id":
        # An array of floats with a name such as `queries` holds the queries' vectors, and not their ids.
        return [
            name for name in candidates if _ArrayReader(name, openers[name]).dtype.kind != "f" or "id" in name.lower()
        ]
    return candidates


def _is_named_for_role(name: str, role: str) -> bool:
    """Return whether an array has FAISS's name for a role, such as `D`, or a column's name for it, such as `scores`."""
    has_faiss_name = bool(name_rules.normalize_name(name) & name_rules.FAISS_ARRAY_NAMES[role])
    return has_faiss_name or name_rules.is_name_for_role(name, role)


def _refuse_unused_id_array(names: list[str], name_by_role: Mapping[str, str]) -> None:
    """Refuse an array such as `id_map`, which suggests that `I` holds positions in the index instead of doc ids."""
    doc_array = name_by_role["doc_id"]
    for name in names:
        if name in name_by_role.values() or name_rules.is_name_for_role(name, "query_id"):
            continue
        if name_rules.split_name_into_words(name) & {"id", "docid", "map"}:
            raise DumpError(
                f"the array {name!r} may hold the documents' ids, and {doc_array!r} only their positions in it. "
                "Save `ids[I]` as `I`, or else set ",
                Remedy("columns.doc_id", doc_array),
                ".",
            )


def _check_shapes(arrays: Mapping[str, _ArrayReader], name_by_role: Mapping[str, str]) -> tuple[int, int]:
    """Check that the arrays fit together, and return the number of queries and the number of hits for each."""
    shape = arrays["doc_id"].shape
    expected_shapes = {"query_id": shape[:1], "doc_id": shape, "score": shape}
    if len(shape) != 2 or any(array.shape != expected_shapes[role] for role, array in arrays.items()):
        shapes = ", ".join(f"{name_by_role[role]} is {array.shape}" for role, array in arrays.items())
        raise DumpError(
            f"the arrays do not fit together as a row of hits for each query: {shapes}. Save `ids[I]` as `I`."
        )
    query_count, hits_per_query = shape
    if hits_per_query > limits.MAX_HITS_PER_LIST:
        raise DumpError(
            f"each list has {hits_per_query:,} hits, which is more than the limit of {limits.MAX_HITS_PER_LIST:,}."
        )
    return query_count, hits_per_query


def _describe_element(first_query: int, hits_per_query: int, hit: int) -> str:
    """Return where a batch's hit is in the arrays, such as "element [3, 0]"."""
    row, column = divmod(hit, hits_per_query)
    return f"element [{first_query + row}, {column}]"
