"""Read all of a release's rankings as a stream of rows, for `nightfuse export`.

A release is one version of a night's rankings. `operations.writers` turns the rows into a file.
"""

from collections.abc import Iterable

import pyarrow as pa

from nightfuse.internal.release import catalog
from nightfuse.internal.release.text_reader import ReleaseTexts
from nightfuse.internal.store import table_files
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.takedowns.reading import open_rankings

# Texts make a row far larger, so such rows come in smaller batches.
_ROWS_WITH_TEXTS = 8000


def read_release_rows(
    store: Store, night: str | None, top_k: int | None, with_texts: bool
) -> tuple[pa.Schema, Iterable[pa.RecordBatch]]:
    """Open a release's rows as a reader sees them, which is without the blocked documents.

    Args:
        store: The store.
        night: A night, or the id of a release. None means the live release.
        top_k: How many hits to keep for each query. None keeps all.
        with_texts: Whether to add the columns `question` and `text`.

    Returns:
        The schema, and batches that are read only as they are consumed. Without texts, they hold whole rankings.

    Raises:
        NightfuseError: The release cannot be found.
    """
    snapshot = Snapshot(store)
    release = catalog.find_release(snapshot, night)
    schema = table_files.release_schema(release)
    batches = open_rankings(snapshot, release).batches()
    if top_k:
        batches = (batch.filter(batch["rank"].to_numpy() <= top_k) for batch in batches)
    if not with_texts:
        return schema, batches
    texts = ReleaseTexts(store, release)
    batches = (
        batch.slice(start, _ROWS_WITH_TEXTS) for batch in batches for start in range(0, len(batch), _ROWS_WITH_TEXTS)
    )
    empty_batch = pa.RecordBatch.from_pylist([], schema)
    return texts.add_text_columns(empty_batch).schema, map(texts.add_text_columns, batches)
