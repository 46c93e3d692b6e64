"""The places that only quote a text: records, reports, files of bad rows, and files that were left half written."""

import json
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from functools import partial

from nightfuse.errors import DamagedError
from nightfuse.internal.erasure.erased import PLACEHOLDER
from nightfuse.internal.erasure.queries import replace_list_files
from nightfuse.internal.erasure.redaction import Redactor
from nightfuse.internal.erasure.sweep import Change, Sweep
from nightfuse.internal.format_1 import decoding
from nightfuse.internal.store.folder import BACKUP_SUFFIX, RecordFile
from nightfuse.internal.store.lists import CompactedLists
from nightfuse.internal.store.records import Record
from nightfuse.internal.store.runs import Finished, Run, run_record_name
from nightfuse.internal.store.store import Store


def erase_quotes(sweep: Sweep) -> Iterator[Change]:
    """Replace the quotations in every night's records and reports, and in the sinks' last errors."""
    for night in sweep.store.nights():
        yield from erase_quotes_of_night(sweep, night)
    for name in sweep.store.list_files(sweep.store.sinks_folder()):
        yield from _redact_record(sweep, name)


def erase_quotes_of_night(sweep: Sweep, night: date) -> Iterator[Change]:
    """Replace the quotations in one night's manifests, reports and run records, which include its incidents."""
    store = sweep.store
    for name in store.list_files(store.releases_folder(night)) | store.list_files(store.runs_folder(night)):
        with suppress(FileNotFoundError):  # A run or a vacuum has deleted the file just now.
            if name.endswith(".html"):
                yield from _redact_report(sweep, name)
            elif not name.endswith(f"/{run_record_name(Run)}"):  # A run's settings quote nothing.
                yield from _redact_record(sweep, name)


def erase_bad_rows(sweep: Sweep) -> Iterator[Change]:
    """Remove the content of all bad rows, which are too broken to tell whose they are. Their places stay."""
    for night in sweep.store.nights():
        yield from erase_bad_rows_of_night(sweep, night)


def erase_bad_rows_of_night(sweep: Sweep, night: date) -> Iterator[Change]:
    """Do what `erase_bad_rows` does, for one night."""
    store = sweep.store
    names = {name for name in store.night_files(night) if name.endswith("/bad_rows.jsonl")}
    if not names:
        return

    def rewrite(lists_record: CompactedLists) -> CompactedLists:
        old_name = str(lists_record.bad_rows)
        with store.open(lists_record.file(old_name), whole=True) as opened:
            rows = [json.loads(line) for line in opened.read().splitlines()]
        rows = [_build_redactor(sweep).redact_json(row) | {"text": PLACEHOLDER} for row in rows]
        content = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()
        file = store.write(old_name.removesuffix(".jsonl") + "_erased.jsonl", content)
        checksums = {name: checksum for name, checksum in lists_record.checksums.items() if name != old_name}
        checksums[file.name] = str(file.checksum)
        return lists_record.model_copy(update={"bad_rows": file.name, "checksums": checksums})

    yield Change(names, partial(replace_list_files, store, night, names, rewrite))


def erase_unfinished_files(sweep: Sweep) -> Iterator[Change]:
    """Delete the hidden files that a killed writer has left, if they are older than the last erasure."""
    store = sweep.store
    erased_at = sweep.erasures.entries[-1].at
    for name, info in store.listing("").items():
        if info.is_file and store.is_unfinished(name) and info.mtime < erased_at:
            yield from sweep.delete([name])


def _build_redactor(sweep: Sweep) -> Redactor:
    return Redactor(sweep.queries, sweep.documents)


def _redact_report(sweep: Sweep, name: str) -> Iterator[Change]:
    store = sweep.store
    content = store.read(name)
    try:
        page = (content if decoding.is_old_report(content) else store.read_self_checked(name)).decode()
    except (DamagedError, UnicodeError):
        yield from sweep.delete([name])
        return
    redacted = _build_redactor(sweep).redact_html(page)
    if redacted != page:
        yield Change([name], partial(store.write_self_checked, name, redacted.encode()))


def _redact_record(sweep: Sweep, name: str) -> Iterator[Change]:
    """Redact one copy of a record. A damaged one is replaced by its other copy, or deleted."""
    if not name.removesuffix(BACKUP_SUFFIX).endswith(".json"):
        return
    store = sweep.store
    try:
        record = RecordFile(store, name, Record).find()
    except DamagedError:
        yield Change([name], partial(_replace_damaged_copy, sweep, name))
        return
    if record is None:
        return
    fields = record.model_dump(mode="json")
    redacted = _build_redactor(sweep).redact_json(fields)
    if redacted != fields:
        yield Change([name], partial(RecordFile(store, name, Record).save, Record(**redacted)))


def _replace_damaged_copy(sweep: Sweep, name: str) -> None:
    store = sweep.store
    other_name = name.removesuffix(BACKUP_SUFFIX) if name.endswith(BACKUP_SUFFIX) else name + BACKUP_SUFFIX
    other = RecordFile(store, other_name, Record).find_intact()
    if other is None:
        store.delete(name)
    else:
        redacted = _build_redactor(sweep).redact_json(other.model_dump(mode="json"))
        RecordFile(store, name, Record).save(Record(**redacted))
