"""Look up fused rankings in the published table."""

from collections.abc import Iterator
from datetime import date
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nightfuse import files
from nightfuse.config import absolute, parse_night
from nightfuse.errors import UnknownQueryError
from nightfuse.fusion import kernel
from nightfuse.fusion.buckets import bucket_of
from nightfuse.serving.hit import Hit, hits_of
from nightfuse.store import data, table


class Reader:
    def __init__(self, store: str, night: date | None) -> None:
        self._store = store
        snapshot = table.Snapshot(store)
        self.manifest = snapshot.release(night)
        self._paths = [f"{table.location(store)}/{path}" for path in snapshot.files[self.manifest.night]]

    def top_k(self, query_id: str | int, k: int | None = 10) -> list[Hit]:
        query = str(query_id).strip()
        for path in self._paths:
            place = data.bucket_in(path)
            if place and bucket_of(pa.array([query]), place[1])[0] != place[0]:
                continue
            with files.open_file(path) as file:
                rows = pq.ParquetFile(file).read()
            rows = rows.filter(pc.equal(rows["query_id"], query))
            if len(rows):
                return hits_of(rows[:k])
        raise UnknownQueryError(f"The query {query!r} is not in the night {self.manifest.night}.")

    @property
    def schema(self) -> pa.Schema:
        return kernel.schema(self.manifest.fusion)

    def batches(self) -> Iterator[pa.RecordBatch]:
        for file in self.manifest.files:
            yield from data.read(self._store, file.path, self.schema.names)


def open(store: str | Path, night: date | str | None = None) -> Reader:
    return Reader(absolute(store), parse_night(night) if night else None)
