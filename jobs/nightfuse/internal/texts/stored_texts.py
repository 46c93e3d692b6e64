"""The texts that releases keep of their hits.

Ids are sharded by hash. A shard's index gives each id's place in a pack, and a checksum of the text there. A pack is
texts end to end, and never changes, so a later release points into it for every text that is still the same.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from itertools import accumulate

import pyarrow as pa
from xxhash import xxh32_intdigest

from nightfuse.errors import DamagedError
from nightfuse.internal.arrays import SortedStringIndex, deserialize_batch, serialize_batch
from nightfuse.internal.lists.buckets import compute_bucket
from nightfuse.internal.store.checksums import size_from_checksum
from nightfuse.internal.store.manifest import StoredCorpus, TextShard
from nightfuse.internal.store.records import StoredFile
from nightfuse.internal.store.store import Store

_INDEX = pa.schema({"id": pa.string(), "pack": pa.int32(), "start": pa.int64(), "size": pa.int64(), "sum": pa.uint32()})
_BETWEEN = b"\xff"  # UTF-8 never has it
_MOST_PACKS = 16


def _whole(store: Store, file: StoredFile) -> bytes:
    with store.open(file, whole=True) as opened:
        return opened.read()


def read_shard(store: Store, shard: TextShard) -> dict[str, bytes]:
    packs = [_whole(store, file) for file in shard.packs]
    columns = deserialize_batch(pa.py_buffer(_whole(store, shard.index))).to_pydict().values()
    return {text_id: packs[pack][start : start + size] for text_id, pack, start, size, _ in zip(*columns, strict=True)}


def write_shard(store: Store, texts: Mapping[str, bytes], known: Iterable[StoredFile]) -> TextShard:
    """Only the texts that none of the `known` packs has are written."""
    wanted, places = set(texts.values()), dict[bytes, tuple[StoredFile, int]]()
    for file in _worth_keeping(known):
        with suppress(DamagedError):
            places = _places(file, _whole(store, file).split(_BETWEEN), wanted) | places
    if fresh := sorted(wanted - places.keys()):
        places |= _places(store.write_texts(_BETWEEN.join(fresh), ".pack"), fresh, wanted)
    packs = {file: number for number, file in enumerate(sorted({file for file, _ in places.values()}))}
    ids = sorted(texts)
    ordered = [texts[text_id] for text_id in ids]
    columns = [
        ids,
        [packs[places[text][0]] for text in ordered],
        [places[text][1] for text in ordered],
        list(map(len, ordered)),
        list(map(xxh32_intdigest, ordered)),
    ]
    index = store.write_texts(serialize_batch(pa.record_batch(columns, schema=_INDEX), "zstd"), ".index")
    return TextShard(index=index, packs=list(packs))


def _places(file: StoredFile, packed: list[bytes], wanted: set[bytes]) -> dict[bytes, tuple[StoredFile, int]]:
    starts = accumulate((len(text) + len(_BETWEEN) for text in packed), initial=0)
    return {text: (file, start) for text, start in zip(packed, starts, strict=False) if text in wanted}


def _worth_keeping(known: Iterable[StoredFile]) -> list[StoredFile]:
    """Each night can add a pack. Once there are many, those stay that outweigh all smaller ones together."""
    sizes = {file: size_from_checksum(str(file.checksum)) for file in known}
    packs = sorted(sizes, key=lambda file: (-sizes[file], file))
    if len(packs) <= _MOST_PACKS:
        return packs
    return [
        file for place, file in enumerate(packs) if sizes[file] > sum(map(sizes.__getitem__, packs[place + 1 :])) > 0
    ]


def _index(store: Store, file: StoredFile) -> tuple[SortedStringIndex, list[memoryview]]:
    ids, *places = deserialize_batch(pa.py_buffer(_whole(store, file))).columns
    return SortedStringIndex(ids), [column.to_numpy().data for column in places]


class StoredTextReader:
    """A lookup reads its shard's index, once, and then only the text."""

    def __init__(self, store: Store, corpus: StoredCorpus) -> None:
        self._store, self._shards, self._index = store, corpus.shards, cache(partial(_index, store))

    def get(self, ids: Iterable[str]) -> dict[str, str]:
        """Of those that have one."""
        wanted, found = defaultdict[str, list](list), {}
        for text_id in ids:
            shard = self._shards[compute_bucket(text_id, len(self._shards))]
            known, (packs, starts, sizes, sums) = self._index(shard.index)
            if (row := known.find_position(text_id)) is not None:
                wanted[shard.packs[packs[row]].name].append((text_id, (starts[row], sizes[row]), sums[row]))
        for name, of_pack in wanted.items():
            texts = self._store.read_parts(name, [span for _, span, _ in of_pack])
            for (text_id, _, checksum), text in zip(of_pack, texts, strict=True):
                if xxh32_intdigest(text) != checksum:
                    raise DamagedError.for_file(self._store.locate(name))
                found[text_id] = text.decode()
        return found

    def iter_batches(self) -> Iterator[dict[str, str]]:
        """All of them, some at a time."""
        for shard in self._shards:
            yield {text_id: text.decode() for text_id, text in read_shard(self._store, shard).items()}
