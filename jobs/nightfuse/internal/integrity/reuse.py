"""Check the lists and the release of an earlier run before a new run relies on them.

*Lists* are the store's compacted copy of a dump, which is one model's files of hits for a night (`store.lists`). A
release is one version of the night's fused rankings.

A quick check compares only the files' sizes. With `verify_checksums`, the files are read too. A run that meets a
`DamagedError` here does the work again, and so repairs the damage.

Format 1 is what version 0.1.0 wrote, and has no checksums. Upgrading such lists here writes nothing: it validates their
files, and returns a copy of their record with checksums.
"""

from datetime import date

from nightfuse.internal.format_1 import cross_check, upgrading
from nightfuse.internal.store import table_files
from nightfuse.internal.store.lists import CompactedLists
from nightfuse.internal.store.manifest import Manifest
from nightfuse.internal.store.store import Store


def find_compacted_lists(
    store: Store, night: date, model: str, lists_id: str, verify_checksums: bool
) -> CompactedLists | None:
    """Return the lists that a dump was compacted into before, or None if it has to be compacted.

    Args:
        store: The store to look in.
        night: The dump's night.
        model: The model's name.
        lists_id: The id that follows from the dump's files and its read options.
        verify_checksums: Whether to read the files. Lists without checksums are then not reused, since the dump still
            exists and can be compacted again.

    Raises:
        DamagedError: A file of the lists is missing or damaged.
    """
    lists_record = store.lists_file(night, model, lists_id).find_intact()
    if lists_record is None or not upgrading.can_trust_lists(lists_record, needs_checksums=verify_checksums):
        return None
    return upgrading.check_and_upgrade_lists(store, lists_record, verify_checksums=verify_checksums)


def check_lists_without_dump(
    store: Store, night: date, model: str, lists_record: CompactedLists, verify_checksums: bool
) -> CompactedLists:
    """Check lists whose dump has been deleted, and return their record with checksums.

    Raises:
        DamagedError: A file of the lists is missing or damaged.
    """
    if verify_checksums:
        # Lists of format 1 have no checksums, so they are fused again and compared with the rankings (the rows) of the
        # releases that were made from them.
        cross_check.require_agreement_with_rows(store, night, model, lists_record)
    return upgrading.check_and_upgrade_lists(store, lists_record, verify_checksums=verify_checksums)


def check_release(store: Store, release: Manifest, verify_input_checksums: bool, verify_row_checksums: bool) -> None:
    """Check a published release before a run declares it up to date.

    Args:
        store: The store that holds the release.
        release: The release to check.
        verify_input_checksums: Whether to verify the checksums of its input lists and its texts.
        verify_row_checksums: Whether to verify the checksums of its rows, the Parquet files of fused rankings.

    Raises:
        DamagedError: A file is missing or damaged.
    """
    inputs = [file for lists_record in release.input_lists.values() for file in lists_record.files] + release.text_files
    # A file that has failed the quick check is read too, which raises the error that says what is wrong with it.
    if verify_input_checksums or store.find_missing_or_wrong_size(inputs):
        store.require_intact(inputs)
    if verify_row_checksums or store.find_missing_or_wrong_size(map(store.data_file, release.files)):
        table_files.require_intact(store, release)
