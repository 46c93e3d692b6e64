"""Turn the ids of documents that a user has given into entries for the erasure list."""

from contextlib import suppress

import numpy as np

from nightfuse.errors import DamagedError
from nightfuse.internal.erasure.erasure_list import ErasureList, digest_id
from nightfuse.internal.erasure.sweep import Sweep
from nightfuse.internal.erasure.texts import find_erased_texts
from nightfuse.internal.store.records import now
from nightfuse.internal.takedowns.block_list import BlockEntry
from nightfuse.internal.takedowns.spelling import normalize_id
from nightfuse.internal.texts import stored_texts


def request_documents(doc_ids: list[str], is_prefix: bool, document: str | None) -> ErasureList:
    """Return the entries that erase whatever a block of these ids covers. `document` is `fusion.document`."""
    entries = [
        BlockEntry(doc_id=doc_id, is_prefix=is_prefix, reason=None, document=document, block_commit_id=0)
        for doc_id in doc_ids
    ]
    return ErasureList(erased_at=now(), documents=entries)


def find_missed_documents(request: ErasureList, earlier: ErasureList, found_ids: set[str]) -> list[str]:
    """Return the requested ids and prefixes that cover none of `found_ids`, and erased nothing earlier either."""
    missed = request.filter_documents(None).list_unmatched(found_ids)
    erased_before = {
        normalize_id(entry.doc_id) for entry in earlier.documents if digest_id(entry.doc_id) not in earlier.never_found
    }
    return sorted(name for name in missed if normalize_id(name) not in erased_before)


def find_covered_documents(sweep: Sweep) -> tuple[set[str], set[str]]:
    """Return the ids whose stored texts a sweep erases, and the other ids that have one of the same texts."""
    releases = [record.release for record in sweep.load_records()]
    erased_texts = find_erased_texts(sweep, releases)
    doc_ids = {doc_id for doc_id, _ in erased_texts}
    contents = {text.encode() for _, text in erased_texts if text}
    sizes_and_checksums = {(len(content), stored_texts.compute_checksum(content)) for content in contents}
    checksums = [checksum for _, checksum in sizes_and_checksums]
    indexes = {shard.index for release in releases if release.corpus for shard in release.corpus.shards}
    ids_with_same_text = set()
    for file in indexes if contents else []:
        with suppress(DamagedError):  # The sweep reports the damage.
            index = stored_texts.describe_texts(stored_texts.read_index(sweep.store, file))
            for row in index.filter(np.isin(index["sum"].to_numpy(), checksums)).to_pylist():
                if (row["size"], row["sum"]) in sizes_and_checksums:
                    ids_with_same_text.add(row["id"])
    return doc_ids, ids_with_same_text - doc_ids
