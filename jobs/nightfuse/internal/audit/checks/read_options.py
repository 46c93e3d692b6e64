"""Check that a model's dump (its files of hits for one night) is read in the same way as on its last published night.

Unless the config declares them, nightfuse detects which columns to use, which way the scores run and where the ranks
start. A change in a producer can change what is detected, and so silently change the rankings. Such a change fails this
check until the config declares the read option that is meant.
"""

from collections.abc import Iterator

from nightfuse.internal.audit.check_input import ModelCheckInput
from nightfuse.internal.dumps.schema.raw_rows import ROW_NUMBER_COLUMN
from nightfuse.internal.store.lists import CompactedLists
from nightfuse.internal.store.manifest import CheckResult


def check(model: ModelCheckInput) -> Iterator[CheckResult]:
    """Fail a model if a read option that the config does not declare was detected differently than before."""
    previous = model.previous_night
    if previous is None or not model.lists.summary.rows_kept:
        return
    changes = [
        *_describe_column_changes(previous.lists, model.lists),
        *_describe_order_changes(previous.lists, model.lists),
    ]
    if changes:
        finding = f"{model.name}'s dump is read differently than on {previous.release.night}: {'; '.join(changes)}."
    else:
        finding = f"{model.name}'s dump is read in the same way as on {previous.release.night}."
    # Manifests store this check under the name "reading".
    yield model.build_result(
        "reading",
        passed=not changes,
        finding=finding,
        advice="If this is intended, give the model the settings that `nightfuse check --night` prints for this night.",
    )


def _describe_column_changes(earlier_record: CompactedLists, tonight_record: CompactedLists) -> Iterator[str]:
    """Yield a clause for each role, such as `doc_id`, that comes from another column without the config saying so."""
    # Some formats have no column names. The names that the reader makes up for them depend on its version.
    if earlier_record.reader_version != tonight_record.reader_version or _are_all_columns_declared(tonight_record):
        return
    earlier_columns = earlier_record.summary.columns
    columns = tonight_record.summary.columns
    declared = tonight_record.read_options
    for role in earlier_columns | columns:
        earlier_column = earlier_columns.get(role)
        column = columns.get(role)
        if column == earlier_column or role in declared.columns:
            continue
        # If the config declares what orders the hits, a rank or score column may disappear without harm.
        if declared.order and not column:
            continue
        yield f"the column for {role} is {column or 'absent'}, but was {earlier_column or 'absent'}"


def _describe_order_changes(earlier_record: CompactedLists, tonight_record: CompactedLists) -> Iterator[str]:
    """Yield a clause for each undeclared change in what orders the hits, the scores' direction or the first rank."""
    earlier = earlier_record.summary
    tonight = tonight_record.summary
    declared = tonight_record.read_options

    # Ordering by rank and by position in the file are alike. Only a switch to or from the scores counts as a change.
    has_switched_order = (earlier.order == "score") != (tonight.order == "score")
    is_order_declared = declared.order or (_are_all_columns_declared(tonight_record) and tonight.order != "score")
    if has_switched_order and not is_order_declared:
        yield f"the hits are ordered by {tonight.order}, but were ordered by {earlier.order}"
    if earlier.scores and tonight.scores and earlier.scores != tonight.scores and not declared.scores:
        yield f"the scores are a {tonight.scores}, but were a {earlier.scores}"
    both_use_ranks = earlier.order == tonight.order == "rank"
    if both_use_ranks and earlier.first_rank != tonight.first_rank and declared.first_rank is None:
        yield f"the ranks count from {tonight.first_rank}, but counted from {earlier.first_rank}"


def _are_all_columns_declared(tonight_record: CompactedLists) -> bool:
    """Return whether the config names every column that was read. A row number is no column, so it needs no name."""
    declared_roles = tonight_record.read_options.columns
    return all(
        role in declared_roles or column == ROW_NUMBER_COLUMN for role, column in tonight_record.summary.columns.items()
    )
