"""Each model's dump is read as it was on its last published night, unless the config says how."""

from collections.abc import Iterator

from nightfuse.internal.audit.check_input import ModelCheckInput
from nightfuse.internal.dumps.schema.raw_rows import ROW_NUMBER_COLUMN
from nightfuse.internal.store.lists import CompactedLists
from nightfuse.internal.store.manifest import CheckResult


def check(model: ModelCheckInput) -> Iterator[CheckResult]:
    before = model.last_night
    if before and model.lists.summary.rows_kept:
        changes, finding = list(_changes(before.lists, model.lists)), f"is read as {before}."
        if changes:
            advice = "If that is meant, give it the settings that `nightfuse check --night` prints for this night."
            finding = f"is read otherwise than {before}: {'; '.join(changes)}. {advice}"
        yield model.build_result("reading", not changes, finding)


def _changes(earlier: CompactedLists, lists: CompactedLists) -> Iterator[str]:
    was, now, declared = earlier.summary, lists.summary, lists.read_options
    is_pinned = all(role in declared.columns or name == ROW_NUMBER_COLUMN for role, name in now.columns.items())
    # The names that stand for some formats' columns depend on the reader's version.
    for role in {**was.columns, **now.columns} if earlier.reader_version == lists.reader_version else ():
        before, after = was.columns.get(role), now.columns.get(role)
        if before != after and not (role in declared.columns or is_pinned or (declared.order and not after)):
            yield f"its {role} is {after or 'absent'}, and was {before or 'absent'}"
    if (was.order == "score") != (now.order == "score") and not (
        declared.order or (is_pinned and now.order != "score")
    ):
        yield f"it is ordered by {now.order}, and was by {was.order}"
    if was.scores and now.scores and was.scores != now.scores and not declared.scores:
        yield f"its scores are a {now.scores}, and were a {was.scores}"
    if was.order == now.order == "rank" and was.first_rank != now.first_rank and declared.first_rank is None:
        yield f"its ranks count from {now.first_rank}, and counted from {was.first_rank}"
