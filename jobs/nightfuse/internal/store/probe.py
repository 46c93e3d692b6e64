"""Find out that a store cannot take a commit before a night has been computed for it."""

import os
from contextlib import suppress
from errno import EDQUOT, ENOSPC

from deltalake import CommitProperties, Transaction
from deltalake.exceptions import CommitFailedError, DeltaError

from nightfuse.errors import NightfuseError, TransientError
from nightfuse.internal import files
from nightfuse.internal.store import delta
from nightfuse.internal.store.store import Store


def require_committable(store: Store) -> None:
    """An object store that has a log has shown that it can."""
    if not (files.is_remote(store.root) and store.exists(store.delta_log())):
        try_commit(store)


def try_commit(store: Store) -> None:
    """In a folder of its own, which is removed again."""
    folder = store.new_probe_folder()
    try:
        probe = Store(store.locate(folder), is_scratch=True)
        probe.write("file", b"probe")
        _race(probe) if files.is_remote(store.root) else _link(probe, store.root)
    finally:
        with suppress(OSError):
            store.delete(folder)


def _link(probe: Store, root: str) -> None:
    try:
        os.link(probe.locate("file"), probe.locate("link"))
    except OSError as error:
        if error.errno in (ENOSPC, EDQUOT):
            raise
        raise NightfuseError(
            f"{root} is on a file system without hard links ({error.strerror}), which a Delta commit needs. Mounts "
            "of object stores have none: give the store's own address, with s3://, gs:// or abfss://."
        ) from None


def _race(probe: Store) -> None:
    """Of two commits on one version, the second must fail."""
    try:
        delta.create_table(probe)
        for number, table in enumerate([delta.open_at(probe.table) for _ in range(2)]):
            properties = CommitProperties(max_commit_retries=0, app_transactions=[Transaction("probe", number)])
            try:
                table.create_write_transaction([], "append", table.schema(), ["night"], commit_properties=properties)
            except CommitFailedError:
                if number:
                    return
                raise
    except (DeltaError, OSError) as error:
        raise TransientError(
            f"Files can be written to the store, but a Delta commit fails there: {delta.describe_error(error)}"
        ) from None
    raise NightfuseError("The store lets two writers commit the same version, since it ignores conditional writes.")
