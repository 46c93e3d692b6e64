"""Read all application transactions (`txn` actions) of a Delta table in one pass over its log.

nightfuse records one transaction for each night (see `commits`). delta-rs can only look them up one at a time, and
replays the log for each, so its cost grows with the number of nights times the number of commits.
"""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable

from nightfuse.internal import files
from nightfuse.internal.store.store import Store

_CHECKPOINT = re.compile(r"(\d{20})\.checkpoint\.parquet")
# delta-rs is asked instead if the log has more commits than this since its last checkpoint.
_MAX_COMMITS = 200
_READING_THREADS = 8


class _LogFile(NamedTuple):
    """A file of the log. A repair writes new files under the old names, which the other fields tell apart."""

    location: str
    table_id: str
    size: int
    mtime_ns: int


def read_transaction_versions(store: Store, table: DeltaTable) -> dict[str, int] | None:
    """Return the version of each transaction, by its `appId`, as of the version of the table that is open.

    Returns:
        None if the log is not a plain checkpoint followed by commits, or cannot be read. Only delta-rs can then tell
        damage from another kind of checkpoint, so the caller has to ask it.
    """
    version = table.version()
    table_id = str(table.metadata().id)
    try:
        listing = store.listing(store.delta_log(), recursive=False)
        checkpoints = [int(match[1]) for match in map(_CHECKPOINT.fullmatch, listing) if match]
        checkpoint = max((number for number in checkpoints if number <= version), default=-1)
        if version - checkpoint > _MAX_COMMITS:
            return None
        names = [f"{checkpoint:020}.checkpoint.parquet"] if checkpoint >= 0 else []
        names += [f"{number:020}.json" for number in range(checkpoint + 1, version + 1)]
        folder = store.locate(store.delta_log())
        log_files = [
            _LogFile(f"{folder}/{name}", table_id, listing[name].size, listing[name].mtime_ns) for name in names
        ]
        with ThreadPoolExecutor(_READING_THREADS) as pool:
            versions_by_file = list(pool.map(_read_log_file, log_files))
    except (OSError, ValueError, LookupError, TypeError, pa.ArrowException):
        return None
    return {app_id: number for versions in versions_by_file for app_id, number in versions.items()}


@lru_cache(maxsize=32)
def _read_log_file(file: _LogFile) -> dict[str, int]:
    """Return the transactions in a commit or a checkpoint. A run opens the table many times, hence the cache."""
    content = files.read(file.location)
    if file.location.endswith(".parquet"):
        checkpoint = pq.ParquetFile(pa.BufferReader(content)).read(["txn"], use_threads=False)
        transactions = checkpoint["txn"].drop_null().to_pylist()
    else:
        actions = [json.loads(line) for line in content.splitlines()]
        transactions = [action["txn"] for action in actions if "txn" in action]
    return {transaction["appId"]: int(transaction["version"]) for transaction in transactions}
