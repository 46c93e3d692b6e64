"""The store: where each of its files lies, and how it is read and written. Names are relative to its root."""

import os
import re
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import date
from typing import Generic, TypeVar
from uuid import uuid4

import pyarrow as pa
from pyarrow import fs

from nightfuse import files
from nightfuse.errors import NightfuseError
from nightfuse.store.history import History
from nightfuse.store.lists import Lists
from nightfuse.store.manifest import Manifest
from nightfuse.store.records import Record

R = TypeVar("R", bound=Record)
_TABLE = "fused"


@dataclass(frozen=True)
class RecordFile(Generic[R]):
    store: "Store"
    name: str
    kind: type[R]

    def save(self, record: R) -> None:
        self.store.write(self.name, record.encoded())

    def load(self) -> R:
        return self.kind.decoded(self.store.read(self.name), self.store.locate(self.name))

    def find(self) -> R | None:
        try:
            return self.load()
        except FileNotFoundError:
            return None

    def delete(self) -> None:
        self.store.delete(self.name)


@dataclass(frozen=True)
class Store:
    root: str

    # The table

    @property
    def table(self) -> str:
        return self.locate(_TABLE)

    @property
    def delta_options(self) -> dict[str, str]:
        return {"allow_http": "true"} if os.environ.get("AWS_ENDPOINT_URL", "").startswith("http://") else {}

    def delta_log(self, version: int | None = None) -> str:
        return f"{_TABLE}/_delta_log" + ("" if version is None else f"/{version:020}.json")

    def table_file(self, path: str) -> str:
        """The name of a file that the Delta log or a manifest gives relative to the table."""
        return f"{_TABLE}/{path}"

    def new_table_path(self, night: date, release_id: str, bucket: int, buckets: int) -> str:
        """Unique, so that attempts of one task cannot collide."""
        return f"night={night}/{release_id}-b{bucket:05}of{buckets:05}-{uuid4().hex[:12]}.parquet"

    # Releases

    def history(self, night: date, marker: int) -> RecordFile[History]:
        return RecordFile(self, f"history/{night}/{marker}.json", History)

    def history_folder(self, night: date) -> str:
        return f"history/{night}"

    def manifest(self, night: date, name: str) -> RecordFile[Manifest]:
        return RecordFile(self, f"releases/{night}/{name}.json", Manifest)

    def report(self, night: date, name: str) -> str:
        return f"releases/{night}/{name}.html"

    def manifests(self, night: date) -> list[Manifest]:
        """Published or not, oldest first."""
        return sorted(self._records(f"releases/{night}", Manifest), key=lambda release: release.created_at)

    # Lists

    def lists(self, night: date, model: str, lists_id: str) -> RecordFile[Lists]:
        return RecordFile(self, f"{self.lists_folder(night, model, lists_id)}.json", Lists)

    def lists_folder(self, night: date, model: str, lists_id: str) -> str:
        return f"lists/{night}/{model}/{lists_id}"

    def lists_of(self, night: date, model: str) -> list[Lists]:
        """The model's compactions of that night, newest first."""
        found = self._records(f"lists/{night}/{model}", Lists)
        return sorted(found, key=lambda lists: lists.created_at, reverse=True)

    def models_with_lists(self, night: date) -> list[str]:
        return list(self.listing(f"lists/{night}", recursive=False))

    # Runs and caches

    def run_folder(self, night: date, run_id: str) -> str:
        return f"runs/{night}/{run_id}"

    def rerank_cache(self, model: str) -> str:
        return f"rerank/cache/{model}"

    def rerank_budget(self, budget: str) -> str:
        return f"rerank/budgets/{budget}"

    def vectors(self, model: str) -> str:
        return f"vectors/{model}.arrow"

    # Nights

    def nights(self) -> list[date]:
        """Those that have left any record, oldest first."""
        areas = ("lists", "releases", "history", "runs")
        names = {name for area in areas for name in self.listing(area, recursive=False)}
        return sorted(date.fromisoformat(name) for name in names if re.fullmatch(r"\d{4}-\d\d-\d\d", name))

    def files_of(self, night: date) -> dict[str, fs.FileInfo]:
        """All but the runs' notes."""
        folders = (f"lists/{night}", f"releases/{night}", self.history_folder(night), f"{_TABLE}/night={night}")
        return {name: entry for folder in folders for name, entry in self.files_in(folder).items()}

    def notes_of(self, night: date) -> dict[str, dict[str, fs.FileInfo]]:
        """Each run's files, by the run's id."""
        return {
            run: self.files_in(self.run_folder(night, run)) for run in self.listing(f"runs/{night}", recursive=False)
        }

    # Files

    def locate(self, name: str) -> str:
        return f"{self.root}/{name}"

    def open(self, name: str) -> pa.NativeFile:
        return files.open_file(self.locate(name))

    def read(self, name: str) -> bytes:
        return files.read(self.locate(name))

    def create(self, name: str) -> AbstractContextManager[pa.NativeFile]:
        return files.create(self.locate(name))

    def write(self, name: str, content: bytes) -> None:
        files.write(self.locate(name), content)

    def delete(self, name: str) -> None:
        files.delete(self.locate(name))

    def exists(self, name: str) -> bool:
        return files.exists(self.locate(name))

    def listing(self, folder: str, recursive: bool = True) -> dict[str, fs.FileInfo]:
        return files.listing(self.locate(folder), recursive)

    def files_in(self, folder: str) -> dict[str, fs.FileInfo]:
        return {f"{folder}/{name}": entry for name, entry in self.listing(folder).items() if entry.is_file}

    def missing(self, names: Iterable[str]) -> list[str]:
        return files.missing(self.root, names)

    def require_visible(self, names: Iterable[str]) -> None:
        """Of files that tasks have written."""
        if lost := self.missing(names):
            raise NightfuseError(
                f"{self.locate(lost[0])} was written but cannot be seen from here. Under a cluster, the store must be "
                "on S3, or on a file system that the driver and every executor mount at the same path."
            )

    def _records(self, folder: str, kind: type[R]) -> list[R]:
        names = [name for name in self.listing(folder, recursive=False) if name.endswith(".json")]
        return [record for name in names if (record := RecordFile(self, f"{folder}/{name}", kind).find())]
