"""The layout of the store. Other modules ask `Store` for the name of a file, and do not spell it themselves.

    table.json                           which table the store belongs to
    fused/_delta_log/                    the log of the Delta table
    fused/night=<night>/                 the rankings, as a Parquet file for each release and bucket
    releases/<night>/<name>.json, .html  each release's manifest and report
    history/<night>/<commit id>.json     the versions of a night's history
    blocks/<commit id>.json              the block list
    erasures.json                        the documents and queries that were erased
    lists/<night>/<model>/<id>.json      the record of compacted lists, next to a folder with their files
    texts/                               questions and documents' texts, which releases share
    runs/<night>/<run id>/               a run's settings and records
    rerank/, vectors/                    cached answers of models, and counts of requests
    sinks/<sink>.json                    the outcome of the last sync of each sink, such as PostgreSQL
    misses/                              the questions that servers did not find, with `serve.record_misses`
    vacuum.json                          the nights that vacuum need not look at again
    rewriting/                           the lock of an erasure, or of a vacuum that repacks texts
    damaged/                             the files that a repair has set aside

A *release* is one version of a night's rankings, and a *bucket* is a hash partition of the queries. *Compacted lists*
are the checked copy of a model's hits (`store.lists`), and the *block list* names the documents that are taken down. A
*commit id* is a number that identifies one of nightfuse's commits. The module `commits` explains it.

The package `format_1` handles the files that version 0.1.0 wrote, which have no checksums.
"""

import re
from dataclasses import dataclass
from datetime import date
from uuid import uuid4

import pyarrow as pa
from pyarrow import fs
from xxhash import xxh3_128_hexdigest

from nightfuse.errors import DamagedError
from nightfuse.internal.format_1 import decoding
from nightfuse.internal.store.folder import BACKUP_SUFFIX, Folder, RecordFile
from nightfuse.internal.store.history import History
from nightfuse.internal.store.lists import CompactedLists
from nightfuse.internal.store.manifest import DataFile, Manifest
from nightfuse.internal.store.records import StoredFile
from nightfuse.internal.takedowns.block_list import BlockList

_TABLE_FOLDER = "fused"
_NIGHT = re.compile(r"\d{4}-\d\d-\d\d")
_DATA_FILE = re.compile(rf"night=(?P<night>{_NIGHT.pattern})/.*\.parquet")
_COMMIT_FILE = re.compile(rf"(?P<commit_id>\d+)\.json(?P<backup>{re.escape(BACKUP_SUFFIX)})?")


@dataclass(frozen=True)
class Store(Folder):
    """The names of everything that nightfuse keeps. The methods for reading and writing come from `Folder`.

    A *name* is a path relative to the store's root. Asking for one does not touch the storage.

    Example:
        >>> store = Store("s3://bucket/warehouse")
        >>> name = store.history_file(date(2026, 12, 30), 17).name
        >>> name
        'history/2026-12-30/17.json'
        >>> store.locate(name)
        's3://bucket/warehouse/history/2026-12-30/17.json'
    """

    # The table

    @property
    def table(self) -> str:
        """The full path or URL of the Delta table."""
        return self.locate(_TABLE_FOLDER)

    def delta_log(self, version: int | None = None) -> str:
        """Return the name of the Delta log's folder, or of the file in it that holds one version's commit."""
        folder = f"{_TABLE_FOLDER}/_delta_log"
        return folder if version is None else f"{folder}/{version:020}.json"

    def table_file(self, path: str) -> str:
        """Return the name of a file whose path is relative to the table, as in the Delta log or a manifest."""
        return f"{_TABLE_FOLDER}/{path}"

    def data_file(self, file: DataFile) -> StoredFile:
        """Return the name and checksum of one of a release's Parquet files, ready to be opened."""
        return StoredFile(self.table_file(file.path), file.checksum)

    def night_folder(self, night: date) -> str:
        """Return the name of a night's partition, which also holds files that are not in the table at present."""
        return f"{_TABLE_FOLDER}/night={night}"

    def new_table_path(self, night: date, release_id: str, bucket: int, buckets: int) -> str:
        """Return a path for a new Parquet file, relative to the table.

        The path is unique, so that two attempts of a task cannot collide. `other_writers` recognises nightfuse's own
        files by its form.
        """
        return f"night={night}/{release_id}-b{bucket:05}of{buckets:05}-{uuid4().hex[:12]}.parquet"

    # Histories and block lists

    def history_folder(self, night: date) -> str:
        """Return the name of the folder with all versions of a night's history."""
        return f"history/{night}"

    def history_file(self, night: date, commit_id: int) -> RecordFile[History]:
        """Return the file of the history that was written for one commit of a night."""
        return RecordFile(self, f"{self.history_folder(night)}/{commit_id}.json", History, has_backup=True)

    def history_commits(self, night: date) -> dict[int, bool]:
        """Return the commit id of each of a night's history files, and whether that commit is proved to have landed.

        The proof is the file's backup, which is written only after the commit. Without it, the commit may or may not
        have landed.
        """
        return self._list_commits(self.history_folder(night))

    def has_history(self) -> bool:
        """Return whether any night has a history file, which shows that the table has been created."""
        return any(self.list_files(f"history/{night}") for night in self.listing("history", recursive=False))

    def published_flag(self, night: date) -> str:
        """Return the name of an empty file that shows a night was published, even if its history and log are lost."""
        return f"releases/{night}/published"

    def block_list_file(self, commit_id: int) -> RecordFile[BlockList]:
        """Return the file of the block list that was written for one commit."""
        return RecordFile(self, f"blocks/{commit_id}.json", BlockList, has_backup=True)

    def load_block_list(self, commit_id: int) -> BlockList:
        """Return the block list of this commit, or a later one if that has replaced it in the meantime."""
        try:
            return self.block_list_file(commit_id).load()
        except (DamagedError, OSError):  # An object store raises an OSError if a file vanishes while it is read.
            newest_id = max(
                (number for number, has_landed in self.block_list_commits().items() if has_landed), default=0
            )
            if newest_id <= commit_id:
                raise
        return self.load_block_list(newest_id)

    def block_list_commits(self) -> dict[int, bool]:
        """Return the commit id of each block list file, and whether its backup proves that the commit landed."""
        return self._list_commits("blocks")

    def erasure_list(self) -> str:
        """Return the name of the file that lists what has been erased."""
        return "erasures.json"

    # Releases

    def releases_folder(self, night: date) -> str:
        """Return the name of the folder with a night's manifests and reports."""
        return f"releases/{night}"

    def manifest_file(self, night: date, name: str) -> RecordFile[Manifest]:
        """Return the file of the manifest that has this `Manifest.name`."""
        return RecordFile(self, f"releases/{night}/{name}.json", Manifest, has_backup=True)

    def manifest_files(self, night: date) -> dict[str, RecordFile[Manifest]]:
        """Return the files of all of a night's manifests, published or not, by `Manifest.name`."""
        return {name: self.manifest_file(night, name) for name in self._list_record_stems(f"releases/{night}")}

    def report_file(self, night: date, name: str) -> str:
        """Return the name of the HTML report of the release that has this `Manifest.report_name`."""
        return f"releases/{night}/{name}.html"

    def read_report(self, night: date, name: str) -> bytes:
        """Return a release's HTML report, or raise a DamagedError if it does not match its checksum."""
        file_name = self.report_file(night, name)
        html = self.read(file_name)
        return html if decoding.is_old_report(html) else self.read_self_checked(file_name)

    # Texts

    def write_texts(self, content: bytes | pa.Buffer, ending: str) -> StoredFile:
        """Write a file of texts. It is named after a hash of its content, so releases with equal texts share it."""
        return self.write(f"texts/{xxh3_128_hexdigest(content)}{ending}", content)

    def text_files(self) -> dict[str, fs.FileInfo]:
        """Return the files of texts of all releases, by name."""
        return self.list_files("texts")

    # Compacted lists

    def lists_folder(self, night: date, model: str, lists_id: str) -> str:
        """Return the name of the folder for the files of the compacted lists that have this `CompactedLists.id`."""
        return f"lists/{night}/{model}/{lists_id}"

    def lists_file(self, night: date, model: str, lists_id: str) -> RecordFile[CompactedLists]:
        """Return the file of the record of the compacted lists that have this `CompactedLists.id`."""
        return RecordFile(self, f"{self.lists_folder(night, model, lists_id)}.json", CompactedLists)

    def lists_files(self, night: date, model: str) -> list[RecordFile[CompactedLists]]:
        """Return a record's file for each version of a model's dump that was compacted for a night."""
        lists_ids = self._list_record_stems(f"lists/{night}/{model}")
        return [self.lists_file(night, model, lists_id) for lists_id in lists_ids]

    def load_compacted_lists(self, night: date, model: str) -> list[CompactedLists]:
        """Return the intact records among `lists_files`, newest first. The files that they name are not checked."""
        records = [file.find_intact() for file in self.lists_files(night, model)]
        intact_records = [record for record in records if record]
        return sorted(intact_records, key=lambda record: record.created_at, reverse=True)

    def models_with_lists(self, night: date) -> list[str]:
        """Return the names of the models that have a folder of compacted lists for a night."""
        return list(self.listing(f"lists/{night}", recursive=False))

    # Runs

    def runs_folder(self, night: date) -> str:
        """Return the name of the folder with all of a night's runs."""
        return f"runs/{night}"

    def run_folder(self, night: date, run_id: str) -> str:
        """Return the name of the folder for one run's records."""
        return f"runs/{night}/{run_id}"

    def run_files(self, night: date) -> dict[str, dict[str, fs.FileInfo]]:
        """Return the files of a night's runs, first by run id and then by name."""
        run_ids = self.listing(f"runs/{night}", recursive=False)
        return {run_id: self.list_files(self.run_folder(night, run_id)) for run_id in run_ids}

    def list_run_records(self, stem: str) -> dict[tuple[date, str], list[str]]:
        """Return the files that hold one class of run record, by the night and id of their run.

        Args:
            stem: The start of the files' names. For example, "skip" finds `skip.json` and `skip-fuse.json`.
        """
        records: dict[tuple[date, str], list[str]] = {}
        for path in self.listing("runs"):
            name = path.rpartition("/")[2]
            if name.startswith((f"{stem}.", f"{stem}-")) and name.endswith(".json"):
                night, run_id, *_ = path.split("/")
                records.setdefault((date.fromisoformat(night), run_id), []).append(f"runs/{path}")
        return records

    def nights_with_runs(self) -> set[str]:
        """Return the nights that have any run's record, as strings such as "2026-12-30"."""
        return {name.split("/")[1] for name in self.list_files("runs")}

    # Nights

    def nights(self) -> list[date]:
        """Return the nights that have a folder of records of any kind, published or not, oldest first."""
        names: set[str] = set()
        for folder in ("lists", "releases", "history", "runs"):
            names.update(self.listing(folder, recursive=False))
        return sorted(date.fromisoformat(name) for name in names if _NIGHT.fullmatch(name))

    def nights_with_data(self) -> list[date]:
        """Return the nights that have a file in the table's folder, whether or not any record of them is left."""
        matches = map(_DATA_FILE.fullmatch, self.listing(_TABLE_FOLDER))
        return sorted({date.fromisoformat(match["night"]) for match in matches if match})

    def night_files(self, night: date) -> dict[str, fs.FileInfo]:
        """Return the files of a night's lists, releases, history and rankings, by name. Run records are left out."""
        files: dict[str, fs.FileInfo] = {}
        for folder in (f"lists/{night}", f"releases/{night}", self.history_folder(night), self.night_folder(night)):
            files |= self.list_files(folder)
        return files

    # Caches and bookkeeping

    def rerank_cache(self, model: str = "") -> str:
        """Return the name of the folder of one reranker's cached scores, or by default of the folder above them all."""
        return f"rerank/cache/{model}".rstrip("/")

    def rerank_budget(self, budget: str) -> str:
        """Return the name of the folder that counts the requests of all runs with this `Run.budget_name`."""
        return f"rerank/budgets/{budget}"

    def vector_cache(self, model: str = "") -> str:
        """Return the start of the names of one encoder's cached vectors, or by default the folder of them all."""
        return f"vectors/{model}".rstrip("/")

    def misses_folder(self) -> str:
        """Return the name of the folder with the questions that servers did not find in the table."""
        return "misses"

    def sinks_folder(self) -> str:
        """Return the name of the folder with each `sink_status_file`."""
        return "sinks"

    def damaged_folder(self) -> str:
        """Return the name of the folder in which repairs set files aside."""
        return "damaged"

    def rewrite_claims(self) -> str:
        """Return the name of the folder of `rewrite_lock`."""
        return "rewriting"

    def sink_status_file(self, sink: str) -> str:
        """Return the name of the file that records how a sink's last sync went."""
        return f"sinks/{sink}.json"

    def vacuum_ledger(self) -> str:
        """Return the name of the file that lists the nights that vacuum need not look at again."""
        return "vacuum.json"

    def table_name_file(self) -> str:
        """Return the name of the file that says which table the store belongs to."""
        return "table.json"

    def new_probe_folder(self) -> str:
        """Return a unique name for a temporary folder in which to try out what the storage can do."""
        return f".probe-{uuid4().hex}"

    def _list_commits(self, folder: str) -> dict[int, bool]:
        """Return the commit ids that name the records in a folder, and whether each record has a backup."""
        has_backup: dict[int, bool] = {}
        # The listing is sorted, so a backup comes after its first copy and overwrites its False with True.
        for name in self.listing(folder, recursive=False):
            match = _COMMIT_FILE.fullmatch(name)
            if match:
                has_backup[int(match["commit_id"])] = bool(match["backup"])
        return has_backup

    def _list_record_stems(self, folder: str) -> list[str]:
        """Return the names, without `.json`, of the records in a folder, even if only their backup is left."""
        names = {name.removesuffix(BACKUP_SUFFIX) for name in self.listing(folder, recursive=False)}
        return sorted(name.removesuffix(".json") for name in names if name.endswith(".json"))
