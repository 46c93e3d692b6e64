"""The layout of the store: the name of each of its files, relative to its root."""

import re
from dataclasses import dataclass
from datetime import date
from uuid import uuid4

import pyarrow as pa
from pyarrow import fs
from xxhash import xxh3_128_hexdigest

from nightfuse.internal.format_1 import decoding
from nightfuse.internal.store.folder import BACKUP_SUFFIX, Folder, RecordFile
from nightfuse.internal.store.history import History
from nightfuse.internal.store.lists import CompactedLists
from nightfuse.internal.store.manifest import DataFile, Manifest
from nightfuse.internal.store.records import StoredFile
from nightfuse.internal.takedowns.block_list import BlockList

_TABLE = "fused"


@dataclass(frozen=True)
class Store(Folder):
    """The names of everything that nightfuse keeps. The methods for reading and writing come from `Folder`."""

    def table_name_file(self) -> str:
        return "table.json"

    def new_probe_folder(self) -> str:
        """A new one, for trying what the store can do."""
        return f".probe-{uuid4().hex}"

    # The table

    @property
    def table(self) -> str:
        return self.locate(_TABLE)

    def delta_log(self, version: int | None = None) -> str:
        return f"{_TABLE}/_delta_log" + ("" if version is None else f"/{version:020}.json")

    def table_file(self, path: str) -> str:
        """The name of a file that the Delta log or a manifest gives relative to the table."""
        return f"{_TABLE}/{path}"

    def data_file(self, file: DataFile) -> StoredFile:
        return StoredFile(self.table_file(file.path), file.checksum)

    def night_folder(self, night: date) -> str:
        return f"{_TABLE}/night={night}"

    def new_table_path(self, night: date, release_id: str, bucket: int, buckets: int) -> str:
        """Unique, so that attempts of one task cannot collide."""
        return f"night={night}/{release_id}-b{bucket:05}of{buckets:05}-{uuid4().hex[:12]}.parquet"

    # Releases

    def history_file(self, night: date, marker: int) -> RecordFile[History]:
        return RecordFile(self, f"history/{night}/{marker}.json", History, has_backup=True)

    def history_folder(self, night: date) -> str:
        return f"history/{night}"

    def history_commits(self, night: date) -> dict[int, bool]:
        """Each history that was written, and whether its copy is there, which follows only a commit that landed."""
        return self._markers(self.history_folder(night))

    def _markers(self, folder: str) -> dict[int, bool]:
        names = self.listing(folder, recursive=False)
        found = [re.fullmatch(rf"(\d+)\.json({BACKUP_SUFFIX})?", name) for name in names]
        return {int(name[1]): bool(name[2]) for name in found if name}

    def has_history(self) -> bool:
        return any(self.list_files(f"history/{night}") for night in self.listing("history", recursive=False))

    def manifest_file(self, night: date, name: str) -> RecordFile[Manifest]:
        return RecordFile(self, f"releases/{night}/{name}.json", Manifest, has_backup=True)

    def published_flag(self, night: date) -> str:
        """An empty file, which shows that the night was published should its history and the log both be lost."""
        return f"releases/{night}/published"

    def report_file(self, night: date, name: str) -> str:
        return f"releases/{night}/{name}.html"

    def manifest_files(self, night: date) -> dict[str, RecordFile[Manifest]]:
        """Published or not, by name."""
        return {name: self.manifest_file(night, name) for name in self._record_names(f"releases/{night}")}

    # Blocks

    def block_list_file(self, marker: int) -> RecordFile[BlockList]:
        return RecordFile(self, f"blocks/{marker}.json", BlockList, has_backup=True)

    def block_list_commits(self) -> dict[int, bool]:
        return self._markers("blocks")

    # Texts

    def write_texts(self, content: bytes | pa.Buffer, ending: str) -> StoredFile:
        """Named for its content, so that releases share it."""
        return self.write(f"texts/{xxh3_128_hexdigest(content)}{ending}", content)

    def text_files(self) -> dict[str, fs.FileInfo]:
        return self.list_files("texts")

    # Lists

    def lists_file(self, night: date, model: str, lists_id: str) -> RecordFile[CompactedLists]:
        return RecordFile(self, f"{self.lists_folder(night, model, lists_id)}.json", CompactedLists)

    def lists_folder(self, night: date, model: str, lists_id: str) -> str:
        return f"lists/{night}/{model}/{lists_id}"

    def lists_files(self, night: date, model: str) -> list[RecordFile[CompactedLists]]:
        return [self.lists_file(night, model, name) for name in self._record_names(f"lists/{night}/{model}")]

    def load_compacted_lists(self, night: date, model: str) -> list[CompactedLists]:
        """The model's compactions of that night whose record is sound, newest first."""
        found = filter(None, (file.find_intact() for file in self.lists_files(night, model)))
        return sorted(found, key=lambda lists: lists.created_at, reverse=True)

    def models_with_lists(self, night: date) -> list[str]:
        return list(self.listing(f"lists/{night}", recursive=False))

    # Runs and caches

    def run_folder(self, night: date, run_id: str) -> str:
        return f"runs/{night}/{run_id}"

    def rerank_cache(self, model: str = "") -> str:
        return f"rerank/cache/{model}".rstrip("/")

    def rerank_budget(self, budget: str) -> str:
        return f"rerank/budgets/{budget}"

    def vectors(self, model: str = "") -> str:
        """Without its ending."""
        return f"vectors/{model}".rstrip("/")

    def sink_status_file(self, sink: str) -> str:
        return f"sinks/{sink}.json"

    def vacuum_ledger(self) -> str:
        return "vacuum.json"

    # Nights

    def nights(self) -> list[date]:
        """Those that have left any record, oldest first."""
        areas = ("lists", "releases", "history", "runs")
        names = {name for area in areas for name in self.listing(area, recursive=False)}
        return sorted(date.fromisoformat(name) for name in names if re.fullmatch(r"\d{4}-\d\d-\d\d", name))

    def nights_with_data(self) -> list[date]:
        """Return the nights that have a file in the table's folder, whether or not any record of them is left."""
        matches = (re.match(r"night=(\d{4}-\d\d-\d\d)/.*\.parquet$", name) for name in self.listing(_TABLE))
        return sorted({date.fromisoformat(match[1]) for match in matches if match})

    def night_files(self, night: date) -> dict[str, fs.FileInfo]:
        """All but the runs' notes."""
        folders = (f"lists/{night}", f"releases/{night}", self.history_folder(night), self.night_folder(night))
        return {name: entry for folder in folders for name, entry in self.list_files(folder).items()}

    def run_files(self, night: date) -> dict[str, dict[str, fs.FileInfo]]:
        """Each run's files, by the run's id."""
        return {
            run: self.list_files(self.run_folder(night, run)) for run in self.listing(f"runs/{night}", recursive=False)
        }

    def runs_with_record(self, note: str) -> list[tuple[date, str]]:
        found = (name.split("/") for name in self.listing("runs") if name.endswith(f"/{note}"))
        return [(date.fromisoformat(night), run_id) for night, run_id, *_ in found]

    def nights_with_runs(self) -> set[str]:
        return {name.split("/")[1] for name in self.list_files("runs")}

    # Reports and record names

    def read_report(self, night: date, name: str) -> bytes:
        page = self.read(self.report_file(night, name))
        return page if decoding.is_old_report(page) else self.read_self_checked(self.report_file(night, name))

    def _record_names(self, folder: str) -> list[str]:
        names = {name.removesuffix(BACKUP_SUFFIX) for name in self.listing(folder, recursive=False)}
        return sorted(name.removesuffix(".json") for name in names if name.endswith(".json"))
