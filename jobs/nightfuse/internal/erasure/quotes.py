"""The places that only quote a text: records, reports, files of bad rows, and files that were left half written."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from functools import partial

from nightfuse.errors import DamagedError
from nightfuse.internal import files
from nightfuse.internal.erasure.queries import replace_list_files
from nightfuse.internal.erasure.redaction import Redactor, redact_bad_rows
from nightfuse.internal.erasure.sweep import Change, Sweep
from nightfuse.internal.format_1 import decoding
from nightfuse.internal.store.folder import BACKUP_SUFFIX, RecordFile
from nightfuse.internal.store.lists import CompactedLists
from nightfuse.internal.store.records import Record
from nightfuse.internal.store.runs import Run, rewrite_record, run_record_name
from nightfuse.internal.store.store import Store


def erase_quotes(sweep: Sweep) -> Iterator[Change]:
    """Replace the quotations in every night's records and reports, and in the sinks' last errors."""
    for night in sweep.store.nights():
        yield from erase_quotes_of_night(sweep, night)
    for name in sweep.store.list_files(sweep.store.sinks_folder()):
        yield from _redact_record(sweep, name, sweep.build_redactor())


def erase_quotes_of_night(sweep: Sweep, night: date) -> Iterator[Change]:
    """Replace the quotations in one night's manifests, reports and run records, which include its incidents."""
    store = sweep.store
    for name in store.list_files(store.releases_folder(night)) | store.list_files(store.runs_folder(night)):
        with suppress(FileNotFoundError):  # A run or a vacuum has deleted the file just now.
            if name.endswith(".html"):
                yield from _redact_report(sweep, name)
            elif not name.endswith(f"/{run_record_name(Run)}"):  # A run's settings quote nothing.
                yield from _redact_record(sweep, name, sweep.build_redactor(night))


def erase_bad_rows(sweep: Sweep) -> Iterator[Change]:
    """Remove the content of all bad rows."""
    store = sweep.store
    for night in store.nights():
        names = {name for name in store.night_files(night) if name.endswith(".jsonl") and _has_content(store, name)}
        if names:
            yield Change(names, partial(replace_list_files, store, night, names, partial(_rewrite_bad_rows, store)))


def erase_unfinished_files(sweep: Sweep) -> Iterator[Change]:
    """Delete the hidden files that a killed writer has left, if they are older than the last erasure."""
    store = sweep.store
    for name, info in store.listing("").items():
        # delta-rs writes a local file under a name that ends like this, and then renames it.
        is_unfinished = files.is_temporary(name) or re.search(r"(\.tmp|#\d+)$", name)
        if info.is_file and is_unfinished and info.mtime < sweep.erasures.erased_at:
            yield from sweep.delete([name])


def _has_content(store: Store, bad_rows: str) -> bool:
    content = store.read(bad_rows)
    with suppress(ValueError, LookupError, TypeError):  # The file is damaged.
        return redact_bad_rows(content) != content
    return True


def _rewrite_bad_rows(store: Store, lists_record: CompactedLists) -> CompactedLists:
    old_name = str(lists_record.bad_rows)
    with store.open(lists_record.file(old_name), whole=True) as opened:
        file = store.write(old_name.removesuffix(".jsonl") + "_erased.jsonl", redact_bad_rows(opened.read()))
    checksums = {name: checksum for name, checksum in lists_record.checksums.items() if name != old_name}
    checksums[file.name] = str(file.checksum)
    return lists_record.model_copy(update={"bad_rows": file.name, "checksums": checksums})


def _redact_report(sweep: Sweep, name: str) -> Iterator[Change]:
    store = sweep.store
    content = store.read(name)
    try:
        page = (content if decoding.is_old_report(content) else store.read_self_checked(name)).decode()
    except (DamagedError, UnicodeError):
        yield from sweep.delete([name])
        return
    redacted = sweep.build_redactor().redact_html(page)
    if redacted != page:
        yield Change([name], partial(store.write_self_checked, name, redacted.encode()))


def _redact_record(sweep: Sweep, name: str, redactor: Redactor) -> Iterator[Change]:
    """Redact one copy of a record. A damaged one is replaced by its other copy, or deleted if it has none."""
    if not name.removesuffix(BACKUP_SUFFIX).endswith(".json"):
        return
    file = RecordFile(sweep.store, name, Record)
    is_damaged = False
    try:
        record = file.find()
    except DamagedError:
        is_damaged = True
        other_name = name.removesuffix(BACKUP_SUFFIX) if name.endswith(BACKUP_SUFFIX) else name + BACKUP_SUFFIX
        record = RecordFile(sweep.store, other_name, Record).find_intact()
    if record is None:
        yield from sweep.delete([name] if is_damaged else [])
        return
    fields = record.model_dump(mode="json")
    redacted = redactor.redact_json(fields)
    if is_damaged or redacted != fields:
        yield Change([name], partial(rewrite_record, file, Record(**redacted)))
