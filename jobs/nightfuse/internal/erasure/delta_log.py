"""The Delta log, whose statistics name the lowest and the highest query id of every file that the table has had.

Old commits and checkpoints are edited in place. They lose only statistics, and any condition on `query_id` in another
writer's commit, so every version still has the same files.
"""

import json
from collections.abc import Iterator
from datetime import date
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from nightfuse.internal.erasure.erasure_list import PLACEHOLDER
from nightfuse.internal.erasure.sweep import Change, Sweep
from nightfuse.internal.store.table import Snapshot

# Other writers cut a long id short in their statistics, so that it cannot be recognised. None cuts it below this.
_SHORTEST_CUT_ID = 32


def erase_log_statistics(sweep: Sweep) -> Iterator[Change]:
    """Remove the erased queries from the log's commits and checkpoints."""
    if not sweep.queries:
        return
    store = sweep.store
    # The listing comes first, so that a file which a later commit adds is not taken for one that has left.
    names = store.list_files(store.delta_log())
    night_by_path = {path: night for night, paths in Snapshot(store).files_by_night.items() for path in paths}

    def clean(actions: list[dict]) -> list[dict]:
        return [_clean_action(action, night_by_path, sweep) for action in actions]

    for name in names:
        if name.endswith(".json"):
            actions = [json.loads(line) for line in store.read(name).splitlines() if line.strip()]
            cleaned = clean(actions)
            if cleaned != actions:
                content = "\n".join(json.dumps(action, separators=(",", ":")) for action in cleaned)
                yield Change([name], partial(store.write, name, content.encode()))
        elif name.endswith(".parquet"):
            checkpoint = pq.ParquetFile(pa.BufferReader(store.read(name))).read()
            actions = checkpoint.to_pylist()
            cleaned = clean(actions)
            if cleaned != actions:
                output = pa.BufferOutputStream()
                pq.write_table(pa.Table.from_pylist(cleaned, checkpoint.schema), output)
                yield Change([name], partial(store.write, name, output.getvalue()))


def _clean_action(action: dict[str, Any], night_by_path: dict[str, date], sweep: Sweep) -> dict[str, Any]:
    cleaned = dict(action)
    if action.get("commitInfo"):
        cleaned["commitInfo"] = _clean_commit_info(action["commitInfo"])
    for kind in ("add", "remove"):
        file = action.get(kind)
        if file and _may_name_erased_query(file, night_by_path.get(file["path"]), sweep):
            cleaned[kind] = {key: value for key, value in file.items() if key not in ("stats", "stats_parsed")}
    return cleaned


def _clean_commit_info(info: dict[str, Any]) -> dict[str, Any]:
    """Remove the conditions that quote a query id. Each engine has its own way of quoting, so none is looked into."""
    parameters = info.get("operationParameters") or {}
    quoting = [name for name, value in parameters.items() if "query_id" in str(value) and "predicate" in name.lower()]
    return info | {"operationParameters": parameters | dict.fromkeys(quoting, PLACEHOLDER)} if quoting else info


def _may_name_erased_query(file: dict[str, Any], night_in_table: date | None, sweep: Sweep) -> bool:
    statistics = file.get("stats_parsed") or json.loads(file.get("stats") or "{}")
    bounds = [(statistics.get(bound) or {}).get("query_id") or "" for bound in ("minValues", "maxValues")]
    if night_in_table:  # Its statistics are in use, so a mere suspicion is not enough.
        return any(bound in sweep.find_erased_queries(night_in_table) for bound in bounds)
    return any(bound in sweep.queries_of_any_night or len(bound.encode()) >= _SHORTEST_CUT_ID for bound in bounds)
