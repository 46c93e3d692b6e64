"""Find the faults that all models share, which no comparison between the models can show.

These are the checks `stability` and `lost_documents` for the night as a whole. They run at the end of the `fuse` stage,
when the texts of the hits are stored, so they can tell a corpus that has new ids from one whose ids are mixed up.
"""

import logging
from collections.abc import Collection, Iterator

from nightfuse.errors import DamagedError
from nightfuse.internal.audit.baseline import Baseline
from nightfuse.internal.audit.check_input import build_result
from nightfuse.internal.audit.checks import lost_documents, stability
from nightfuse.internal.audit.comparison import Comparison
from nightfuse.internal.audit.document_identity import match_documents_by_text
from nightfuse.internal.audit.evidence import Evidence
from nightfuse.internal.store.manifest import CheckResult, Draft
from nightfuse.internal.store.runs import Run
from nightfuse.internal.store.store import Store
from nightfuse.internal.texts.stored_texts import StoredTextReader

log = logging.getLogger("nightfuse.audit")


def match_documents(store: Store, draft: Draft, evidence: Evidence) -> list[Comparison]:
    """Return the evidence's comparisons, with the documents recognized by their texts where that is possible."""
    comparisons = []
    for by_id in evidence.comparisons:
        try:
            comparisons.append(match_documents_by_text(by_id, store, draft.corpus))
        except DamagedError as error:
            log.warning("the documents cannot be compared with those of %s: %s", by_id.release.night, error)
            comparisons.append(by_id)
    return comparisons


def get_kept_top(comparisons: list[Comparison], baseline: Baseline) -> dict[str, float]:
    """Return each model's kept top, from which later nights learn how much the table usually changes."""
    if baseline.with_same_lists:  # The lists were compared with themselves, which says nothing about that.
        return baseline.with_same_lists.kept_top
    if not comparisons:
        return {}
    return {name: kept.share for name, kept in comparisons[0].kept_top.items()}


def check_stability(run: Run, draft: Draft, comparisons: list[Comparison], baseline: Baseline) -> Iterator[CheckResult]:
    """Fail the night if the lists of every model have changed too much."""
    for comparison in comparisons:
        verdicts = {
            name: stability.judge(comparison, name, run.models[name].audit.max_changed_queries, baseline)
            for name in comparison.stability
        }
        if not verdicts:
            continue
        steadiest = min(verdicts, key=lambda name: (not verdicts[name].passed, len(comparison.stability[name].changed)))
        verdict = verdicts[steadiest]
        subject = steadiest if len(verdicts) == 1 else f"The steadiest model, {steadiest},"
        advice = f"Check whether a step that all producers share has {verdict.likely_cause}."
        if not (draft.questions and draft.corpus):
            advice += " If ids change on purpose, set `texts`, so that the audit can compare the texts instead."
        finding = f"{subject} {verdict.statement}."
        yield build_result(
            "stability", run.audit, verdict.passed, finding, verdict.example, advice, "max_changed_queries"
        )
        if not verdict.passed:
            return


class VanishedDocuments:
    """The documents that were top hits on the previous night, and that no model returns tonight.

    They may have been deleted. If tonight's corpus still has them, an index that all models use has lost them.

    Attributes:
        checksums: The checksum of the text that each of them had. The job that reads the corpus looks for these.
    """

    def __init__(self, store: Store, evidence: Evidence) -> None:
        self.checksums: dict[str, int] = {}
        self._query_by_document: dict[str, str] = {}
        if not evidence.comparisons or evidence.comparisons[0].release.corpus is None:
            return
        comparison = evidence.comparisons[0]
        self._when = evidence.baseline.describe(comparison.release)
        for model in comparison.pairs:
            self._query_by_document |= comparison.find_expected_documents(model)
        vanished = set(self._query_by_document)
        for sample in evidence.samples.values():
            vanished -= lost_documents.find_returned(vanished, sample)
        assert comparison.release.corpus is not None
        try:
            self.checksums = StoredTextReader(store, comparison.release.corpus).get_checksums(vanished)
        except DamagedError as error:
            log.warning("the documents cannot be compared with those of %s: %s", comparison.release.night, error)

    def check(self, run: Run, still_in_corpus: Collection[str]) -> Iterator[CheckResult]:
        """Fail the night if too many of the documents are still in the corpus, with their texts unchanged."""
        if not self._query_by_document:
            return
        example = min(still_in_corpus, default=None)
        share = len(still_in_corpus) / len(self._query_by_document)
        yield build_result(
            "lost_documents",
            run.audit,
            passed=not lost_documents.is_too_many(len(still_in_corpus), share, run.audit),
            finding=(
                f"{share:.0%} of the documents that were top hits {self._when} are still in the corpus, but no model "
                "returns them any more."
            ),
            example=self._query_by_document[example] if example else None,
            advice=f"Check whether an index that the models share has lost a shard. One such document is {example!r}.",
            setting="max_lost_documents",
        )
