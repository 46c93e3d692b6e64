"""The corpus has the hits' ids, and the questions were not renumbered under dumps that stayed the same."""

from collections.abc import Iterator
from contextlib import suppress

from nightfuse.errors import DamagedError
from nightfuse.internal.config.schema import Audit
from nightfuse.internal.release import catalog
from nightfuse.internal.store.manifest import CheckResult, Draft
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.texts.questions import QuestionIndex


def check(draft: Draft, _: Audit, snapshot: Snapshot) -> Iterator[CheckResult]:
    if corpus := draft.corpus:
        finding = (
            f"The corpus has a text for {corpus.texts:,} of the hits' {corpus.texts + corpus.lacking:,} documents."
        )
        if not corpus.texts:
            finding += f" Does {draft.texts.corpus} use the dumps' ids, such as {corpus.example_lacking!r}?"
        yield CheckResult(name="texts", passed=corpus.texts > 0, finding=finding)
    with suppress(DamagedError):
        yield from _numbering(draft, snapshot)


def _numbering(draft: Draft, snapshot: Snapshot) -> Iterator[CheckResult]:
    previous = catalog.find_predecessor(snapshot, draft) if draft.questions else None
    if not (draft.questions and previous and previous.questions) or previous.questions.file == draft.questions.file:
        return
    unchanged = [
        name for name, lists in draft.fused_lists.items() if lists.content == (previous.dump_digests or {}).get(name)
    ]
    if not unchanged:
        return
    before, after = (
        QuestionIndex.load(snapshot.store, kept.file).rows for kept in (previous.questions, draft.questions)
    )
    was, now = (set(zip(rows[0].to_pylist(), rows[1].to_pylist(), strict=True)) for rows in (before, after))
    moved = {question for question, _ in was - now} & {question for question, _ in now - was}
    finding = "No question has another id than before."
    if moved:
        finding = (
            f"{len(moved):,} questions, such as {min(moved)!r}, have another id than in {previous.release_id}, while "
            f"the dump of {unchanged[0]} is the same. They would get other questions' hits."
        )
    yield CheckResult(name="questions", passed=not moved, finding=finding)
