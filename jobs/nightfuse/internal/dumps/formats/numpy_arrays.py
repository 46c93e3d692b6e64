"""FAISS results in `.npz` or `.npy`: `I` holds the doc ids, `D` the scores, and `query_ids` names the rows."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import PurePosixPath
from tokenize import TokenError
from typing import IO
from zipfile import ZipFile

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy

from nightfuse.errors import DumpError, Remedy
from nightfuse.internal import files
from nightfuse.internal.arrays import compute_list_indices, compute_positions
from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.dumps import limits
from nightfuse.internal.dumps.formats.source import SourceFile
from nightfuse.internal.dumps.schema.name_rules import (
    FAISS_ARRAY_NAMES,
    is_list_label_name,
    is_name_for_role,
    normalize_name,
    split_array_name,
    split_name_into_words,
)
from nightfuse.internal.dumps.schema.raw_rows import ROW_NUMBER_COLUMN, FileLayout, RawRows

Opener = Callable[[], tuple[IO[bytes], int]]


class _Array:
    """An array in a file of the given size, read a few rows at a time."""

    def __init__(self, name: str, opener: Opener) -> None:
        self._file, size = opener()
        header = npy.read_array_header_1_0 if npy.read_magic(self._file) == (1, 0) else npy.read_array_header_2_0
        self.shape, by_column, self.dtype = header(self._file)
        if self.dtype.hasobject:
            raise DumpError(
                f"the array {name!r} holds pickled objects, which could run code. Save it with `.astype(str)`."
            )
        if (
            self.dtype.kind not in "iufUS"
            or len(self.shape) not in (1, 2)
            or not self.dtype.itemsize
            or min(self.shape) < 0
        ):
            raise DumpError(f"the array {name!r} is not a table of numbers or texts.")
        size -= self._file.tell()
        if size != np.prod(self.shape, dtype=object) * self.dtype.itemsize:
            raise EOFError(f"the array {name!r} does not have the size that it states")
        self._whole = None
        if by_column:
            self._whole = np.frombuffer(self._file.read(), self.dtype).reshape(self.shape, order="F")

    def rows(self, start: int, stop: int) -> pa.Array:
        if self._whole is not None:
            items = self._whole[start:stop].ravel()
        else:
            width = self.shape[1] if len(self.shape) == 2 else 1
            items = np.frombuffer(self._file.read((stop - start) * width * self.dtype.itemsize), self.dtype)
        return pa.array(items.astype(self.dtype.newbyteorder("="), copy=False))


def read_archive(source: SourceFile, read_options: ReadOptions) -> Iterator[RawRows]:
    with _as_damage(), ZipFile(source.raw) as archive:
        for member in archive.infolist():
            if not 0 <= member.header_offset < source.size:
                raise EOFError("its directory points outside the file")
            archive.open(member).close()  # compares the name with its second copy, as a damaged one would hide an array
        members = {
            member.filename.removesuffix(".npy"): member
            for member in archive.infolist()
            if member.filename.endswith(".npy")
        }
        if not members:
            raise DumpError(
                "it is a zip archive without arrays, such as a spreadsheet or a PyTorch file. Unpack or convert it."
            )
        openers = {
            name: partial(lambda member: (archive.open(member), member.file_size), member)
            for name, member in members.items()
        }
        yield from _read(openers, "npz", source, read_options)


def read_files(source: SourceFile, read_options: ReadOptions) -> Iterator[RawRows]:
    if source.file.is_companion_array:
        return
    with _as_damage(), ExitStack() as stack:

        def opened(location: str) -> tuple[IO[bytes], int]:
            file = stack.enter_context(files.open_file(location))
            return file, file.size()

        locations = source.file.npy_group or [source.file.location]
        stems = [split_array_name(PurePosixPath(location).stem)[0] for location in locations]
        if len(set(stems)) < len(stems):
            raise DumpError("its arrays' names do not say which belong together. Name them I.npy and D.npy.")
        yield from _read(
            {stem: partial(opened, location) for stem, location in zip(stems, locations, strict=True)},
            "npy",
            source,
            read_options,
        )


@contextmanager
def _as_damage() -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError, SyntaxError, TokenError, NotImplementedError, RuntimeError) as error:
        raise EOFError(str(error)) from None


def _read(
    openers: Mapping[str, Opener], format: str, source: SourceFile, read_options: ReadOptions
) -> Iterator[RawRows]:
    if source.slice_index:
        return
    if read_options.content_kind != "hits" or read_options.where.keys() - source.partitions.keys():
        raise DumpError("arrays hold only hits, and have no columns for `where`.")
    names, chosen, given = list(openers), dict[str, str](), dict[str, str](read_options.columns.items())
    for role, faiss in FAISS_ARRAY_NAMES.items():
        found = [
            name
            for name in names
            if name not in given.values() and (normalize_name(name) & faiss or is_name_for_role(name, role))
        ]
        if role in given:
            found = [name for name in names if name == given[role]]
        elif role == "query_id":
            found = [name for name in found if _Array(name, openers[name]).dtype.kind != "f" or "id" in name.lower()]
        elif (
            role == "doc_id"
            and len(names) == 1
            and not is_name_for_role(names[0], "score")
            and "d" not in normalize_name(names[0])
        ):
            found = names
        if len(found) > 1 or (not found and (role == "doc_id" or role in read_options.columns)):
            raise DumpError(
                f"no single array holds the {role}; it has {', '.join(map(repr, names))}. Name it with ",
                Remedy(f"columns.{role}", "NAME"),
                ".",
            )
        if found:
            chosen[role] = found[0]
    for name in (name for name in names if name not in chosen.values() and "doc_id" not in given):
        if split_name_into_words(name) & {"id", "docid", "map"} and not is_name_for_role(name, "query_id"):
            fault = f"the array {name!r} may hold the documents' ids, and {chosen['doc_id']!r} only their places. "
            raise DumpError(
                fault, "Save `ids[I]` as `I`, or else set ", Remedy("columns.doc_id", chosen["doc_id"]), "."
            )
    arrays = {role: _Array(name, openers[name]) for role, name in chosen.items()}
    shape = arrays["doc_id"].shape
    expected = {"query_id": shape[:1], "doc_id": shape, "score": shape}
    if len(shape) != 2 or any(array.shape != expected[role] for role, array in arrays.items()):
        shapes = ", ".join(f"{chosen[role]} is {array.shape}" for role, array in arrays.items())
        raise DumpError(
            f"its arrays do not fit together as a row of hits for each query: {shapes}. Save `ids[I]` as `I`."
        )
    queries, depth = shape
    if depth > limits.MAX_HITS_PER_LIST:
        raise DumpError(f"its lists have {depth:,} hits, past the limit of {limits.MAX_HITS_PER_LIST:,}.")

    layout = FileLayout(format, {"query_id": ROW_NUMBER_COLUMN, **chosen}, by_position=True)
    step = max(1, (1 << 20) // max(depth * max(arrays["doc_id"].dtype.itemsize, 8), 1))
    for start in range(0, queries if depth else 0, step):
        stop = min(start + step, queries)
        cells = {role: array.rows(start, stop) for role, array in arrays.items()}
        lengths = np.full(stop - start, depth)
        query_ids = pa.DictionaryArray.from_arrays(
            compute_list_indices(lengths), cells.get("query_id", np.arange(start, stop))
        )
        source.fraction_read = stop / queries
        ranks = pa.array(compute_positions(lengths))
        labels = {
            name: pa.repeat(value, len(ranks)) for name, value in source.partitions.items() if is_list_label_name(name)
        }
        yield RawRows(
            layout,
            query_ids,
            cells["doc_id"],
            ranks,
            cells.get("score"),
            partial(_place, start, depth),
            extra_columns=labels,
        )


def _place(start: int, depth: int, hit: int) -> str:
    return f"element [{start + hit // depth}, {hit % depth}]"
