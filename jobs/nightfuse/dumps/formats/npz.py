"""FAISS results saved with NumPy: `I` holds the doc ids, `D` the scores, and `query_ids` names the rows."""

from collections.abc import Iterator
from functools import partial
from tokenize import TokenError
from zipfile import ZipFile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.lib import format as npy

from nightfuse.arrays import owners, positions
from nightfuse.config.ranking import Reading, Role
from nightfuse.dumps import columns, limits
from nightfuse.dumps.formats.source import Source
from nightfuse.dumps.rows import ROW_NUMBER, Layout, Rows
from nightfuse.errors import DumpError, Remedy

_FAISS_NAMES: dict[Role, tuple[str, ...]] = {"query_id": (), "doc_id": ("i", "indices", "labels"), "score": ("d",)}


class _Array:
    """An array in the archive, read a few rows at a time."""

    def __init__(self, archive: ZipFile, name: str) -> None:
        self._file = archive.open(f"{name}.npy")
        header = npy.read_array_header_1_0 if npy.read_magic(self._file) == (1, 0) else npy.read_array_header_2_0
        self.shape, by_column, self.dtype = header(self._file)
        if self.dtype.hasobject:
            raise DumpError(
                f"the array {name!r} holds pickled objects, which could run code. Save it with `.astype(str)`."
            )
        if self.dtype.kind not in "iufUS" or len(self.shape) not in (1, 2):
            raise DumpError(f"the array {name!r} is not a table of numbers or texts.")
        size = archive.getinfo(f"{name}.npy").file_size - self._file.tell()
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
        if self.dtype.kind == "u" and self.dtype.itemsize == 8 and (padding := items == 2**64 - 1).any():
            return pc.if_else(padding, "-1", pa.array(items.astype(np.uint64)).cast(pa.string()))  # -1, unsigned
        return pa.array(items.astype(self.dtype.newbyteorder("="), copy=False))


def read(source: Source, reading: Reading) -> Iterator[Rows]:
    if source.index:
        return
    try:
        with ZipFile(source.raw) as archive:
            yield from _read(archive, source, reading)
    except (ValueError, KeyError, SyntaxError, TokenError, NotImplementedError, RuntimeError) as error:
        raise EOFError(str(error)) from None


def _read(archive: ZipFile, source: Source, reading: Reading) -> Iterator[Rows]:
    for member in archive.infolist():
        if not 0 <= member.header_offset < source.size:
            raise EOFError("its directory points outside the file")
        archive.open(member).close()  # compares the name with its second copy, as a damaged one would hide an array
    names = [name.removesuffix(".npy") for name in archive.namelist()]
    chosen: dict[Role, str] = {}
    for role, faiss in _FAISS_NAMES.items():
        found = [name for name in names if name.lower() in faiss and role not in reading.columns]
        found += columns.candidates(role, names, reading.columns)
        if role == "query_id" and role not in reading.columns:
            found = [name for name in found if _Array(archive, name).dtype.kind != "f" or "id" in name.lower()]
        if len(found) > 1 or (not found and (role == "doc_id" or role in reading.columns)):
            raise DumpError(
                f"no single array holds the {role}; it has {', '.join(map(repr, names[:20]))}. Name it with ",
                Remedy(f"columns.{role}", "NAME"),
                ".",
            )
        if found:
            chosen[role] = found[0]
    arrays = {role: _Array(archive, name) for role, name in chosen.items()}
    shape = arrays["doc_id"].shape
    expected = {"query_id": shape[:1], "doc_id": shape, "score": shape}
    if len(shape) != 2 or any(array.shape != expected[role] for role, array in arrays.items()):
        shapes = ", ".join(f"{chosen[role]} is {array.shape}" for role, array in arrays.items())
        raise DumpError(f"its arrays do not fit together as a row of hits for each query: {shapes}.")
    queries, depth = shape
    if depth > limits.HITS_PER_LIST:
        raise DumpError(f"its lists have {depth:,} hits, past the limit of {limits.HITS_PER_LIST:,}.")

    layout = Layout("npz", {"query_id": ROW_NUMBER, **chosen}, by_position=True)
    step = max(1, (1 << 17) // max(depth, 1))
    for start in range(0, queries if depth else 0, step):
        stop = min(start + step, queries)
        cells = {role: array.rows(start, stop) for role, array in arrays.items()}
        lengths = np.full(stop - start, depth)
        query_ids = pa.DictionaryArray.from_arrays(owners(lengths), cells.get("query_id", np.arange(start, stop)))
        source.done = stop / queries
        ranks = pa.array(positions(lengths))
        yield Rows(layout, query_ids, cells["doc_id"], ranks, cells.get("score"), partial(_place, start, depth))


def _place(start: int, depth: int, hit: int) -> str:
    return f"element [{start + hit // depth}, {hit % depth}]"
