"""Each model's dump is read as it was on its last published night, unless the config says how."""

from collections.abc import Iterator

from nightfuse.errors import Remedy
from nightfuse.release.checks.subject import Subject
from nightfuse.store.lists import Lists
from nightfuse.store.manifest import Check


def check(model: Subject) -> Iterator[Check]:
    before = model.last_night
    if before and model.lists.summary.rows_kept:
        changes, finding = list(_changes(before.lists, model.lists)), f"is read as {before}."
        if changes:
            told, remedies = zip(*changes, strict=True)
            pins = " and ".join(dict.fromkeys(map(str, remedies)))
            finding = f"is read otherwise than {before}: {'; '.join(told)}. If that is meant, give the model {pins}."
        yield model.verdict("reading", not changes, finding)


def _changes(earlier: Lists, lists: Lists) -> Iterator[tuple[str, Remedy]]:
    was, now, declared = earlier.summary, lists.summary, lists.reading
    order = Remedy("order", "score" if now.order == "score" else "rank")
    # Earlier versions named the columns of some formats otherwise.
    for role in {**was.columns, **now.columns} if earlier.reader_version == lists.reader_version else ():
        before, after = was.columns.get(role), now.columns.get(role)
        if before != after and role not in declared.columns and (after or not declared.order):
            yield (
                f"its {role} is {after or 'absent'}, and was {before or 'absent'}",
                Remedy(f"columns.{role}", after) if after else order,
            )
    if (was.order == "score") != (now.order == "score") and not (declared.order or "rank" in declared.columns):
        yield f"it is ordered by {now.order}, and was by {was.order}", order
    if was.scores and now.scores and was.scores != now.scores and not declared.scores:
        yield f"its scores are a {now.scores}, and were a {was.scores}", Remedy("scores", now.scores)
    if was.order == now.order == "rank" and was.first_rank != now.first_rank and declared.first_rank is None:
        yield (
            f"its ranks count from {now.first_rank}, and counted from {was.first_rank}",
            Remedy("first_rank", str(now.first_rank)),
        )
