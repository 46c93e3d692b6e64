"""Rewrite the packs of stored texts so that they hold only the texts that some release still has.

Releases share their packs (`texts.stored_texts`), so a pack outlives many of the texts in it. Vacuum repacks once a
release has gone, and an erasure does so to take a document's text away from all releases.

The new packs and indexes are written first, and then the records are changed in place. The caller holds
`store.rewrite_lock`, and deletes the old files afterwards. If it is killed, every record names files that exist.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from nightfuse.errors import DamagedError
from nightfuse.internal.release.release_records import ReleaseRecord
from nightfuse.internal.store import commits
from nightfuse.internal.store.manifest import Draft, TextShard
from nightfuse.internal.store.records import StoredFile
from nightfuse.internal.store.store import Store
from nightfuse.internal.takedowns.block_filter import NOTHING_BLOCKED, BlockFilter
from nightfuse.internal.texts import stored_texts
from nightfuse.internal.texts.stored_texts import MovedPack

# Many releases have the very same shard, which is read and rewritten only once for each filter.
_ShardKey = tuple[StoredFile, tuple[StoredFile, ...], BlockFilter]


class Repacking:
    """A plan to repack a store's texts. Making the plan reads the indexes, and changes nothing.

    Args:
        store: The store that holds the texts.
        records: All records that may name a file of texts.
        find_erased: Returns the documents whose texts a release has to lose.

    Attributes:
        outdated_files: The names of the packs and indexes that `apply` replaces.
        used_files: The names of the files of texts that some release can still read.

    Raises:
        DamagedError: An index of a needed release is damaged, so there is no telling which texts are in use.
    """

    def __init__(
        self,
        store: Store,
        records: list[ReleaseRecord],
        find_erased: Callable[[Draft], BlockFilter] = lambda _: NOTHING_BLOCKED,
    ) -> None:
        self._store = store
        self._records = records
        self._find_erased = find_erased
        self._existing_files = store.text_files().keys()
        self._shards: dict[_ShardKey, TextShard] = {}
        self._erased_counts: dict[_ShardKey, int] = {}
        # For each pack, the sorted starts and the sizes of the texts that stay.
        self._kept_spans: dict[StoredFile, tuple[np.ndarray, np.ndarray]] = {}
        self._needed_packs: set[StoredFile] = set()
        for record in records:
            self._read_indexes(record)
        self._outdated_packs = {
            pack for pack, (_, sizes) in self._kept_spans.items() if stored_texts.has_other_texts(pack, sizes)
        }
        self._outdated_shards = {
            key: shard
            for key, shard in self._shards.items()
            if self._erased_counts[key] or not self._outdated_packs.isdisjoint(shard.packs)
        }
        self.outdated_files = {pack.name for pack in self._outdated_packs}
        self.outdated_files.update(shard.index.name for shard in self._outdated_shards.values())
        self.used_files = {file.name for shard in self._shards.values() for file in (shard.index, *shard.packs)}
        self.used_files.update(record.release.questions.file.name for record in records if record.release.questions)

    def apply(self) -> None:
        """Write the new files, and point the records at them.

        Raises:
            DamagedError: A pack of a needed release is damaged.
        """
        moved = {pack: self._rewrite_pack(pack) for pack in self._outdated_packs}
        moved_packs = {pack: moved_pack for pack, moved_pack in moved.items() if moved_pack}
        new_shards = {}
        for key, shard in self._outdated_shards.items():
            index, _ = self._read_kept_rows(key)
            new_shards[key] = stored_texts.rewrite_index(self._store, shard, index, moved_packs)
        for record in self._records:
            self._update_record(record, new_shards)
        commits.announce_rewrite(self._store)

    def _rewrite_pack(self, pack: StoredFile) -> MovedPack | None:
        """Return the pack's successor, or None if it needs none or is damaged."""
        starts, sizes = self._kept_spans[pack]
        if not len(starts):
            return None
        try:
            return stored_texts.rewrite_pack(self._store, pack, starts, sizes)
        except DamagedError:
            if pack in self._needed_packs:
                raise
        # Only releases that are out of use name the pack, so it can go without a successor.
        self._store.delete(pack.name)
        return None

    def _list_shards(self, release: Draft) -> dict[_ShardKey, TextShard]:
        erased = self._find_erased(release)
        shards = release.corpus.shards if release.corpus else []
        return {_build_key(shard, erased): shard for shard in shards}

    def _read_indexes(self, record: ReleaseRecord) -> None:
        for key, shard in self._list_shards(record.release).items():
            if record.is_needed:
                self._needed_packs.update(shard.packs)
            is_whole = all(pack.name in self._existing_files for pack in shard.packs)
            if key in self._shards or not (is_whole or record.is_needed):
                continue
            try:
                index, erased_count = self._read_kept_rows(key)
            except DamagedError:
                if record.is_needed:
                    raise
                continue
            self._shards[key] = shard
            self._erased_counts[key] = erased_count
            for number, pack in enumerate(shard.packs):
                self._keep_texts(pack, index.filter(index["pack"].to_numpy() == number))

    def _read_kept_rows(self, key: _ShardKey) -> tuple[pa.RecordBatch, int]:
        """Return the rows of a shard's index that stay, and the number of the others."""
        index_file, _, erased = key
        index = stored_texts.read_index(self._store, index_file)
        if not erased:
            return index, 0
        is_erased = erased.match_ids(index["id"])
        return index.filter(~is_erased), int(is_erased.sum())

    def _keep_texts(self, pack: StoredFile, rows: pa.RecordBatch) -> None:
        starts, sizes = self._kept_spans.get(pack, (np.zeros(0, np.int64), np.zeros(0, np.int64)))
        starts, positions = np.unique(np.concatenate([starts, rows["start"].to_numpy()]), return_index=True)
        self._kept_spans[pack] = (starts, np.concatenate([sizes, rows["size"].to_numpy()])[positions])

    def _update_record(self, record: ReleaseRecord, new_shards: dict[_ShardKey, TextShard]) -> None:
        corpus = record.release.corpus
        if corpus is None:
            return
        erased = self._find_erased(record.release)
        keys = [_build_key(shard, erased) for shard in corpus.shards]
        shards = [new_shards.get(key, shard) for key, shard in zip(keys, corpus.shards, strict=True)]
        if shards != corpus.shards:
            lost_texts = sum(self._erased_counts.get(key, 0) for key in keys)
            record.update(corpus=corpus.model_copy(update={"shards": shards, "texts": corpus.texts - lost_texts}))


def _build_key(shard: TextShard, erased: BlockFilter) -> _ShardKey:
    return shard.index, tuple(shard.packs), erased
