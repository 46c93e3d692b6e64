"""The store: where each of its files lies, and how it is read and written. Names are relative to its root."""

import logging
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from functools import partial
from typing import Generic, TypeVar
from urllib.parse import unquote
from uuid import uuid4

import pyarrow as pa
from pyarrow import fs
from xxhash import xxh3_128_hexdigest

from nightfuse.errors import DamagedError, NightfuseError
from nightfuse.internal import files
from nightfuse.internal.store import checksums
from nightfuse.internal.store.history import History
from nightfuse.internal.store.lists import CompactedLists
from nightfuse.internal.store.manifest import DataFile, Manifest
from nightfuse.internal.store.records import Record, StoredFile, now
from nightfuse.internal.takedowns.block_list import BlockList

R = TypeVar("R", bound=Record)
_TABLE, _COPY = "fused", ".copy"
log = logging.getLogger("nightfuse.store")


@dataclass(frozen=True)
class RecordFile(Generic[R]):
    store: "Store"
    name: str
    kind: type[R]
    has_backup: bool = False
    """For a record that nothing else could give back."""

    @property
    def primary(self) -> "RecordFile[R]":
        return RecordFile(self.store, self.name, self.kind)

    @property
    def backup(self) -> "RecordFile[R]":
        return RecordFile(self.store, self.name + _COPY, self.kind)

    def save(self, record: R) -> None:
        for file in [self, self.backup] if self.has_backup else [self]:
            self.store.write(file.name, record.to_json())

    def find(self) -> R | None:
        """None if there is no such record."""
        try:
            found = self.kind.from_json(self.store.read(self.name), self.store.locate(self.name))
        except (FileNotFoundError, DamagedError) as error:
            if self.has_backup and (found := self.backup.find()):  # type: ignore[assignment]
                log.warning("%s is damaged or missing, so its copy is used", self.store.locate(self.name))
            elif isinstance(error, FileNotFoundError):
                return None
            else:
                raise
        return found

    def find_intact(self) -> R | None:
        """None also if it is damaged."""
        try:
            return self.find()
        except DamagedError as error:
            log.warning("%s", error)
            return None

    def load(self) -> R:
        if (found := self.find()) is None:
            raise DamagedError.for_file(self.store.locate(self.name), "is missing")
        return found

    def delete(self) -> None:
        self.store.delete(self.name)


@dataclass(frozen=True)
class Store:
    root: str
    is_scratch: bool = False
    """Its files need not outlast a power cut."""

    def __post_init__(self) -> None:
        # delta-rs cannot open an S3 prefix that holds an escape such as %20, so there it stands for its character.
        while files.is_remote(self.root) and unquote(self.root) != self.root:
            object.__setattr__(self, "root", unquote(self.root))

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

    def is_from_other_writer(self, name: str) -> bool:
        """Whether another writer has put this file into the table's folder."""
        return name.startswith(f"{_TABLE}/") and not re.search(r"/\.?[0-9a-f]{16}-b\d+of\d+-[^/]*$", name)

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
        found = [re.fullmatch(rf"(\d+)\.json({_COPY})?", name) for name in names]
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

    # Files

    def locate(self, name: str) -> str:
        return f"{self.root}/{name}"

    @contextmanager
    def open(self, file: StoredFile, whole: bool = False) -> Iterator[pa.NativeFile]:
        """Inside, bytes are checked before they are seen. `whole` is quicker for a file that is read to its end."""
        location, checksum = self.locate(file.name), file.checksum
        damaged = partial(DamagedError.for_file, location)
        try:
            with files.open_file(location) as raw:
                if checksum and raw.size() != checksums.size_from_checksum(checksum):
                    raise damaged(
                        f"is damaged: it has {raw.size():,} bytes, not {checksums.size_from_checksum(checksum):,}"
                    )
                if whole:
                    content = raw.read_buffer()
                    if checksum and checksums.compute_checksum(content) != checksum:
                        raise damaged()
                    yield pa.BufferReader(content)
                else:
                    yield pa.PythonFile(checksums.CheckedFile(raw, checksum, damaged), "r") if checksum else raw
        except FileNotFoundError:
            raise damaged("is missing") from None
        except (OSError, ValueError, LookupError, TypeError, pa.ArrowException) as error:
            if checksum or files.is_outage(error):
                raise
            raise damaged() from None

    def require_intact(self, stored: Iterable[StoredFile]) -> None:
        def check(file: StoredFile) -> None:
            with self.open(file, whole=True):
                pass

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(check, stored))

    def read(self, name: str) -> bytes:
        return files.read(self.locate(name))

    def read_parts(self, name: str, spans: Iterable[tuple[int, int]]) -> list[bytes]:
        """By their start and size. The caller checks them."""
        with self.open(StoredFile(name, None)) as file:
            return [file.read_at(size, start) for start, size in spans]

    def write(self, name: str, content: bytes | pa.Buffer) -> StoredFile:
        files.write(self.locate(name), content, flush=not self.is_scratch)
        return StoredFile(name, checksums.compute_checksum(content))

    def read_self_checked(self, name: str) -> bytes:
        """A file that no record names, and which so holds its checksum itself."""
        if (content := checksums.strip_checksum(self.read(name))) is None:
            raise DamagedError.for_file(self.locate(name))
        return content

    def write_self_checked(self, name: str, content: bytes) -> None:
        self.write(name, checksums.append_checksum(content))

    def read_report(self, night: date, name: str) -> bytes:
        page = self.read(self.report_file(night, name))
        return (
            page if page.endswith(b"</html>") else self.read_self_checked(self.report_file(night, name))
        )  # format 1 has no seal

    def set_aside(self, name: str, keep: bool = False) -> None:
        """Keep a damaged file as evidence, where nothing reads or removes it."""
        if self.exists(name):
            self.write(f"damaged/{now():%Y%m%dT%H%M%S%f}/{name}", self.read(name))
            if not keep:
                self.delete(name)

    def delete(self, name: str) -> None:
        files.delete(self.locate(name))

    def exists(self, name: str) -> bool:
        return files.exists(self.locate(name))

    def listing(self, folder: str, recursive: bool = True) -> dict[str, fs.FileInfo]:
        return files.listing(self.locate(folder), recursive)

    def list_files(self, folder: str) -> dict[str, fs.FileInfo]:
        return {f"{folder}/{name}": entry for name, entry in self.listing(folder).items() if entry.is_file}

    def find_missing(self, stored: Iterable[StoredFile]) -> list[str]:
        """The files that are gone or have another size. Lists each folder once, and reads none."""
        wanted = list(stored)
        there = {
            name: entry.size
            for folder in {file.name.rpartition("/")[0] for file in wanted}
            for name, entry in self.list_files(folder).items()
        }
        return [
            name
            for name, checksum in wanted
            if name not in there or (checksum and there[name] != checksums.size_from_checksum(checksum))
        ]

    def require_visible(self, stored: Iterable[StoredFile]) -> None:
        """Of files that tasks have written."""
        if lost := self.find_missing(stored):
            raise NightfuseError(
                f"{self.locate(lost[0])} was written but cannot be seen from here. Under a cluster, the store must be "
                "in an object store, or on a file system that the driver and every executor mount at the same path."
            )

    def _record_names(self, folder: str) -> list[str]:
        names = {name.removesuffix(_COPY) for name in self.listing(folder, recursive=False)}
        return sorted(name.removesuffix(".json") for name in names if name.endswith(".json"))
