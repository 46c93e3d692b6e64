"""`nightfuse misses`, which writes the questions that the table most often did not have as a questions file."""

import json
import logging

from nightfuse.errors import NightfuseError
from nightfuse.internal.config.schema import Config
from nightfuse.internal.config.texts import QuestionColumns
from nightfuse.internal.operations.destinations import check_destination, open_destination
from nightfuse.internal.search.misses import find_frequent_misses
from nightfuse.internal.serving.tracker import ReleaseTracker
from nightfuse.internal.store import table_name
from nightfuse.internal.store.table import Snapshot

log = logging.getLogger("nightfuse.misses")


def write_misses(config: Config, file: str | None, min_count: int, limit: int) -> int:
    """Write the most frequent misses to a file, or with None to standard output, and return how many there are."""
    if file and not file.endswith(".jsonl"):
        raise NightfuseError("The questions are written as JSON Lines, so the file's name must end in .jsonl.")
    store = table_name.open_store(config)
    table_name.require_store_exists(store)
    check_destination(file, "jsonl", [store.root, *(files.path for files in config.texts.configured)])
    if not config.serve.record_misses:
        log.warning("The server records no misses, because the config does not have `serve: {record_misses: true}`.")

    release = None
    if Snapshot(store).live_night:
        tracker = ReleaseTracker(store)
        tracker.start()
        release = tracker.get_release()
    misses = find_frequent_misses(store, release, min_count)[:limit]
    has_scopes = any(missed.scope for missed in misses)
    # The lines may join the configured questions, where a scope under another name would be overlooked.
    columns = config.texts.queries.columns if config.texts.queries else QuestionColumns()
    with open_destination(file) as stream:
        for missed in misses:
            row: dict[str, object] = {columns.id or "_id": missed.query_id, columns.text or "text": missed.question}
            if has_scopes:
                row[columns.scope or "scope"] = missed.scope
            row["count"] = missed.count
            stream.write(json.dumps(row, ensure_ascii=False).encode() + b"\n")
    return len(misses)
