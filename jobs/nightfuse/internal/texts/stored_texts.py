"""The format in which a release stores the texts of its hits.

A release is one published version of a night's rankings. `engine.jobs.store_texts` writes its texts, and
`release.text_reader` serves them. Documents are divided into *shards* by a hash of their id. A shard has two kinds of
file:

- A *pack* is a run of UTF-8 texts with a separator between them. It never changes once it is written.
- The *index* has a row for each id, sorted by id. The row gives the pack that has the text, the text's start and size
  in bytes, and its checksum.

Releases share their packs. A new release's index points into the earlier packs for every text that is unchanged, so
only new texts are written. A reader can fetch and check one text without reading the rest of its pack.

If the corpus has metadata, each text is followed by a marker and a JSON object. Both together are an *entry*, which is
stored, checked, shared and erased just as a plain text is. The index then also gives the size and the checksum of the
text alone, by which the audit recognises a document whose metadata has changed.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from xxhash import xxh32_intdigest

from nightfuse.errors import DamagedError
from nightfuse.internal.arrays import SortedStringIndex, compute_offsets, deserialize_batch, serialize_batch
from nightfuse.internal.lists.buckets import compute_bucket
from nightfuse.internal.store.checksums import size_from_checksum
from nightfuse.internal.store.folder import FilePart
from nightfuse.internal.store.manifest import StoredCorpus, TextShard
from nightfuse.internal.store.records import StoredFile
from nightfuse.internal.store.store import Store

# `pack` is a position in the shard's list of packs, and `sum` is the text's checksum.
_INDEX_SCHEMA = pa.schema(
    {"id": pa.string(), "pack": pa.int32(), "start": pa.int64(), "size": pa.int64(), "sum": pa.uint32()}
)
# This byte never occurs in UTF-8, so a pack can be split into its texts without an index.
_SEPARATOR = b"\xff"
# Neither does this one, which stands between a text and its metadata.
_METADATA_MARKER = b"\xfe"
# Each night can add a pack to a shard. Beyond this many, the small ones are merged.
_MAX_REUSED_PACKS = 16
# This limit bounds the memory that a long-lived reader spends on the texts' places.
_REMEMBERED_PLACES = 1 << 16

_Place = tuple[FilePart, int, int]
"""The part of a pack that holds an entry, the entry's checksum, and the checksum of its text alone."""

compute_checksum = xxh32_intdigest
"""Returns the checksum of a text in UTF-8."""


def encode_entry(text: str, metadata: bytes | None) -> bytes:
    """Join a text and its metadata, which is a JSON object or None.

    Example:
        >>> entry = encode_entry("Tides", b'{"lang":"en"}')
        >>> decode_text(entry), decode_metadata(entry)
        ('Tides', '{"lang":"en"}')
    """
    return text.encode() + _METADATA_MARKER + metadata if metadata else text.encode()


def remove_metadata(entry: bytes) -> bytes:
    """Return an entry's text in UTF-8."""
    return entry.partition(_METADATA_MARKER)[0]


def decode_text(entry: bytes) -> str:
    """Return an entry's text."""
    return remove_metadata(entry).decode()


def split_entry(entry: bytes) -> tuple[str, bytes]:
    """Return an entry's text, and its metadata as JSON, which is empty if it has none."""
    text, _, metadata = entry.partition(_METADATA_MARKER)
    return text.decode(), metadata


def decode_metadata(entry: bytes) -> str:
    """Return an entry's metadata as JSON, or an empty string if it has none."""
    return entry.partition(_METADATA_MARKER)[2].decode()


def write_shard(store: Store, texts: Mapping[str, bytes], known_packs: Iterable[StoredFile]) -> TextShard:
    """Store one shard's texts, writing only those that are not in an earlier pack.

    Args:
        store: The store to write to.
        texts: The shard's entries, by id.
        known_packs: The packs of earlier releases that may have some of the texts. A damaged pack is not reused.

    Returns:
        The shard's index and the packs that it points into, for the release's manifest.
    """
    distinct_texts = set(texts.values())
    locations: dict[bytes, tuple[StoredFile, int]] = {}
    for pack in _choose_packs_to_reuse(known_packs):
        with suppress(DamagedError):
            # The largest packs come first, and a text that is in several packs keeps its first location.
            locations = _locate_texts(pack, read_pack(store, pack), distinct_texts) | locations

    new_texts = sorted(distinct_texts - locations.keys())
    if new_texts:
        new_pack = store.write_texts(_SEPARATOR.join(new_texts), ".pack")
        locations |= _locate_texts(new_pack, new_texts, distinct_texts)

    packs = sorted({pack for pack, _ in locations.values()})
    index = _build_index(texts, locations, packs)
    return TextShard(index=store.write_texts(serialize_batch(index, "zstd"), ".index"), packs=packs)


def read_shard(store: Store, shard: TextShard) -> dict[str, bytes]:
    """Return all of a shard's entries, by id.

    Raises:
        DamagedError: The index or a pack is damaged.
    """
    packs = [_read_file(store, file) for file in shard.packs]
    index = read_index(store, shard.index).to_pydict()
    rows = zip(index["id"], index["pack"], index["start"], index["size"], strict=True)
    return {text_id: packs[pack][start : start + size] for text_id, pack, start, size in rows}


class MovedPack(NamedTuple):
    """The successor of a pack, with the old and the new start of each text in it."""

    file: StoredFile
    old_starts: np.ndarray
    new_starts: np.ndarray


def has_other_texts(pack: StoredFile, sizes: np.ndarray) -> bool:
    """Return whether a pack holds more than the texts that have these sizes."""
    return sizes.sum() + (len(sizes) - 1) * len(_SEPARATOR) != size_from_checksum(str(pack.checksum))


def rewrite_pack(store: Store, pack: StoredFile, starts: np.ndarray, sizes: np.ndarray) -> MovedPack:
    """Copy some of a pack's texts, given by their sorted starts and their sizes, into a new pack."""
    content = _read_file(store, pack)
    texts = [content[start : start + size] for start, size in zip(starts.tolist(), sizes.tolist(), strict=True)]
    new_starts = compute_offsets(sizes + len(_SEPARATOR))[:-1]
    return MovedPack(store.write_texts(_SEPARATOR.join(texts), ".pack"), starts, new_starts)


def rewrite_index(
    store: Store, shard: TextShard, index: pa.RecordBatch, moved_packs: Mapping[StoredFile, MovedPack]
) -> TextShard:
    """Write a shard that has these rows of another's index, and points into the successors of the moved packs."""
    old_numbers = index["pack"].to_numpy()
    numbers = old_numbers.copy()
    starts = index["start"].to_numpy().copy()
    packs: list[StoredFile] = []
    for old_number in np.unique(old_numbers):
        is_in_pack = old_numbers == old_number
        pack = shard.packs[old_number]
        moved = moved_packs.get(pack)
        if moved:
            starts[is_in_pack] = moved.new_starts[np.searchsorted(moved.old_starts, starts[is_in_pack])]
        numbers[is_in_pack] = len(packs)
        packs.append(moved.file if moved else pack)
    index = pa.record_batch([index["id"], numbers, starts, *index.columns[3:]], schema=index.schema)
    return TextShard(index=store.write_texts(serialize_batch(index, "zstd"), ".index"), packs=packs)


def read_index(store: Store, file: StoredFile) -> pa.RecordBatch:
    """Return a shard's index, with the columns `id`, `pack`, `start`, `size` and `sum`."""
    return deserialize_batch(pa.py_buffer(_read_file(store, file)))


def describe_texts(index: pa.RecordBatch) -> pa.RecordBatch:
    """Return the `id`, `size` and `sum` of an index's texts, without their metadata."""
    if "text_sum" in index.schema.names:
        return index.select(["id", "text_size", "text_sum"]).rename_columns(["id", "size", "sum"])
    return index.select(["id", "size", "sum"])


def read_pack(store: Store, pack: StoredFile) -> list[bytes]:
    """Return all of a pack's entries, in their order."""
    return _read_file(store, pack).split(_SEPARATOR)


class StoredTextReader:
    """Looks up a release's stored texts by id.

    A shard's index is read the first time that it is needed. After that, a lookup reads only the text's own bytes.
    Searching an index takes as long as that read, so the places of recently used texts are remembered. The texts
    themselves are not, because they may be erased.
    """

    def __init__(self, store: Store, corpus: StoredCorpus) -> None:
        self._store = store
        self._shards = corpus.shards
        load_index = cache(lambda number: _ShardIndex(store, corpus.shards[number]))

        @lru_cache(_REMEMBERED_PLACES)
        def find_place(text_id: str) -> _Place | None:
            return load_index(compute_bucket(text_id, len(corpus.shards))).find_place(text_id)

        self._find_place = find_place

    def get(self, ids: Iterable[str]) -> dict[str, str]:
        """Return the texts by id, without their metadata. The errors are those of `read_entries`."""
        return {text_id: decode_text(entry) for text_id, entry in self.read_entries(ids).items()}

    def read_entries(self, ids: Iterable[str]) -> dict[str, bytes]:
        """Return the entries by id, leaving out the ids that have none.

        Raises:
            DamagedError: An index or a text is damaged.
        """
        places = self._find_places(ids)
        contents = self._store.read_parts([part for part, _, _ in places.values()])
        for (part, entry_checksum, _), content in zip(places.values(), contents, strict=True):
            if compute_checksum(content) != entry_checksum:
                raise DamagedError.for_file(self._store.locate(part[0]))
        return dict(zip(places, contents, strict=True))

    def get_checksums(self, ids: Iterable[str]) -> dict[str, int]:
        """Return the result of `compute_checksum` for each id that has a text, without reading the texts.

        Raises:
            DamagedError: An index is damaged.
        """
        return {text_id: text_checksum for text_id, (_, _, text_checksum) in self._find_places(ids).items()}

    def iter_batches(self) -> Iterator[dict[str, bytes]]:
        """Yield all the entries by id, one shard at a time."""
        for shard in self._shards:
            yield read_shard(self._store, shard)

    def _find_places(self, ids: Iterable[str]) -> dict[str, _Place]:
        places = {}
        for text_id in ids:
            place = self._find_place(text_id)
            if place is not None:
                places[text_id] = place
        return places


class _ShardIndex:
    """A shard's index in memory. Its columns are memoryviews, which give a plain `int` faster than Arrow or NumPy."""

    def __init__(self, store: Store, shard: TextShard) -> None:
        index = read_index(store, shard.index)
        self._pack_names = [pack.name for pack in shard.packs]
        self._ids = SortedStringIndex(index["id"])
        self._pack_numbers = index["pack"].to_numpy().data
        self._starts = index["start"].to_numpy().data
        self._sizes = index["size"].to_numpy().data
        self._checksums = index["sum"].to_numpy().data
        self._text_checksums = describe_texts(index)["sum"].to_numpy().data

    def find_place(self, text_id: str) -> _Place | None:
        """Return where an id's entry is, or None if the id has none."""
        row = self._ids.find_position(text_id)
        if row is None:
            return None
        part = (self._pack_names[self._pack_numbers[row]], self._starts[row], self._sizes[row])
        return part, self._checksums[row], self._text_checksums[row]


def _choose_packs_to_reuse(known_packs: Iterable[StoredFile]) -> list[StoredFile]:
    """Return the packs that a new shard may point into, largest first.

    If there are more than `_MAX_REUSED_PACKS`, a pack is reused only if it is larger than all the smaller ones
    together, and the smallest is never reused. The texts of the others go into the new pack, which merges them without
    rewriting the large packs.
    """
    sizes = {pack: size_from_checksum(str(pack.checksum)) for pack in known_packs}
    packs = sorted(sizes, key=lambda pack: (-sizes[pack], pack))
    if len(packs) <= _MAX_REUSED_PACKS:
        return packs
    reused_packs = []
    size_of_smaller_packs = sum(sizes.values())
    for pack in packs:
        size_of_smaller_packs -= sizes[pack]
        if sizes[pack] > size_of_smaller_packs > 0:
            reused_packs.append(pack)
    return reused_packs


def _locate_texts(
    pack: StoredFile, packed_texts: list[bytes], wanted_texts: set[bytes]
) -> dict[bytes, tuple[StoredFile, int]]:
    """Return the pack and the starting byte of each wanted text that is among a pack's texts."""
    locations = {}
    start = 0
    for text in packed_texts:
        if text in wanted_texts:
            locations[text] = (pack, start)
        start += len(text) + len(_SEPARATOR)
    return locations


def _build_index(
    texts: Mapping[str, bytes], locations: Mapping[bytes, tuple[StoredFile, int]], packs: list[StoredFile]
) -> pa.RecordBatch:
    number_by_pack = {pack: number for number, pack in enumerate(packs)}
    ids = sorted(texts)
    ordered_texts = [texts[text_id] for text_id in ids]
    ordered_locations = [locations[text] for text in ordered_texts]
    columns = [
        ids,
        [number_by_pack[pack] for pack, _ in ordered_locations],
        [start for _, start in ordered_locations],
        list(map(len, ordered_texts)),
        list(map(compute_checksum, ordered_texts)),
    ]
    index = pa.record_batch(columns, schema=_INDEX_SCHEMA)
    if any(_METADATA_MARKER in entry for entry in ordered_texts):
        plain_texts = list(map(remove_metadata, ordered_texts))
        index = index.append_column("text_size", pa.array(map(len, plain_texts), pa.int64()))
        index = index.append_column("text_sum", pa.array(map(compute_checksum, plain_texts), pa.uint32()))
    return index


def _read_file(store: Store, file: StoredFile) -> bytes:
    with store.open(file, whole=True) as opened:
        return opened.read()
