"""Check that a model still returns the documents that were its top hits, if they still exist.

An index that has lost a shard fills its lists with other documents, so they look as long and as plausible as ever. A
document is known to exist if another model returns it tonight.
"""

from collections.abc import Collection, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.internal.audit.check_input import ModelCheckInput
from nightfuse.internal.config.audit import ModelAudit
from nightfuse.internal.store.manifest import CheckResult

# Losing fewer documents than this may be chance.
_MIN_LOST_DOCUMENTS = 15


def check(model: ModelCheckInput) -> Iterator[CheckResult]:
    """Fail a model that returns more than `max_lost_documents` of its earlier top hits for no query at all."""
    for comparison in model.comparisons:
        query_by_document = comparison.find_expected_documents(model.name)
        if not (query_by_document and model.other_models):
            continue
        returned = find_returned(query_by_document, model.samples[model.name])
        missing = query_by_document.keys() - returned
        lost = {doc for other in model.other_models for doc in find_returned(missing, model.samples[other])}
        share = len(lost) / (len(lost) + len(returned)) if lost else 0
        passed = not is_too_many(len(lost), share, model.limits)
        example = min(lost, default=None)
        yield model.build_result(
            "lost_documents",
            passed=passed,
            finding=(
                f"{model.name} no longer returns {share:.0%} of the documents that were its top hits "
                f"{model.baseline.describe(comparison.release)}, and that other models still return."
            ),
            example=query_by_document[example] if example else None,
            advice=f"Unless the model is a new version, check whether its index has lost a shard with {example!r}.",
            setting="max_lost_documents",
        )
        if not passed:
            return


def find_returned(documents: Collection[str], lists: pa.RecordBatch) -> set[str]:
    """Return those of the documents that are in any of the packed lists."""
    if not (documents and len(lists)):
        return set()
    hits = lists["doc_ids"].flatten()
    return set(hits.filter(pc.is_in(hits, pa.array(list(documents)))).unique().to_pylist())


def is_too_many(count: int, share: float, limits: ModelAudit) -> bool:
    """Return whether the lost documents, given as a count and as a share, fail the check."""
    return share > limits.max_lost_documents and count >= _MIN_LOST_DOCUMENTS
