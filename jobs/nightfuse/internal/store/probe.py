"""Check that a store can take a Delta commit, before a run spends its time on computing a night.

A commit is safe only if the storage can create a file on the condition that it does not exist yet. delta-rs does that
with a hard link on a file system, and with a conditional write in an object store. Some storage accepts ordinary files
but cannot do this, so a *probe* tries it out in a temporary folder of the store.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from errno import EDQUOT, ENOSPC

from deltalake import CommitProperties, DeltaTable, Transaction
from deltalake.exceptions import CommitFailedError, DeltaError

from nightfuse.errors import NightfuseError, TransientError
from nightfuse.internal import files
from nightfuse.internal.store import delta
from nightfuse.internal.store.runs import Run
from nightfuse.internal.store.store import Store


def require_committable(run: Run) -> None:
    """Call `try_commit`, except for an object store that has a Delta log, which shows that it takes commits.

    In a new object store, the probe and the creation of the table take about 50 requests, one after another. A run in
    one process reads its dumps meanwhile, and learns of a failure before it fuses them.
    """
    store = run.store

    def probe_and_create_table() -> None:
        if files.is_folder(store.locate(store.delta_log())):
            return
        try_commit(store)
        if not run.dry_run:
            with suppress(DeltaError, OSError):  # Another run may have been faster, and `publish` tries again.
                delta.create_table(store)

    if files.is_remote(store.root):
        run.prepare_table(probe_and_create_table)
    else:
        try_commit(store)


def try_commit(store: Store) -> None:
    """Try out what a commit needs, in a temporary folder of the store. The store's own table is not touched.

    Raises:
        NightfuseError: The storage has no hard links, or ignores conditional writes.
        TransientError: A commit to the object store failed.
        OSError: A file cannot be written, or the disk is full.
    """
    folder = store.new_probe_folder()
    try:
        probe = Store(store.locate(folder), is_scratch=True)
        probe.write("file", b"probe")
        if files.is_remote(store.root):
            _require_conditional_writes(probe)
        else:
            _require_hard_links(probe, store.root)
    finally:
        with suppress(OSError):
            store.delete(folder)


def _require_hard_links(probe: Store, store_root: str) -> None:
    try:
        os.link(probe.locate("file"), probe.locate("link"))
    except OSError as error:
        if error.errno in (ENOSPC, EDQUOT):  # A full disk says nothing about hard links.
            raise
        raise NightfuseError(
            f"{store_root} is on a file system without hard links ({error.strerror}), which a Delta commit needs. If "
            "it is a mounted object store, set `store` to that store's own address, with s3://, gs:// or abfss://."
        ) from None


def _require_conditional_writes(probe: Store) -> None:
    """Have two writers commit on top of the same version, and raise an error if both succeed.

    They have to race, because a writer that can see the other's commit gives up before it writes. If one happens to be
    much faster, the probe proves nothing and passes.
    """
    try:
        delta.create_table(probe)
        writers = [delta.open_at(probe.table), delta.open_at(probe.table)]
        with ThreadPoolExecutor(len(writers)) as threads:
            if not all(threads.map(_try_to_commit, writers)):
                return
    except (DeltaError, OSError) as error:
        raise TransientError(
            f"Files can be written to the store, but a Delta commit fails there: {delta.describe_error(error)}"
        ) from None
    raise NightfuseError(
        "The store ignores conditional writes, so two writers could commit the same version and one commit would be "
        "lost. Use an object store that supports them."
    )


def _try_to_commit(table: DeltaTable) -> bool:
    """Make a commit without rows, and return whether it has won against any other writer."""
    properties = CommitProperties(max_commit_retries=0, app_transactions=[Transaction("probe", 0)])
    try:
        table.create_write_transaction([], "append", table.schema(), ["night"], commit_properties=properties)
    except CommitFailedError:
        return False
    return True
