"""Read a dump through compaction, without Spark or a project."""

from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.engine import scratch_store
from nightfuse.internal.store import bucket_files


def run_of(lists):
    """Turn rows of compacted lists into `{query: {doc: rank}}`, leaving out empty lists."""
    return {row["query_id"]: dict(zip(row["doc_ids"], row["ranks"], strict=True)) for row in lists if row["doc_ids"]}


def read(path, **settings):
    """Read a dump with these read options, and return its lists as `{query: {doc: rank}}` and its summary."""
    with scratch_store.compact_to_scratch({"m": (str(path), ReadOptions(**settings))}) as dumps:
        if dumps.errors:
            raise dumps.errors["m"]
        batches = [bucket_files.read(dumps.store, file) for file in dumps.lists["m"].bucket_files]
        return run_of(row for batch in batches for row in batch.to_pylist()), dumps.lists["m"].summary
