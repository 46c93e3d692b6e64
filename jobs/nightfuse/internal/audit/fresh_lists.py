"""Judge the lists that an incremental dump has delivered, apart from those that were carried over.

If 1% of a model's lists are *fresh* and all of them are wrong, the figures of the whole model hardly move. Yet those
lists would be carried from night to night. So `model_checks` also runs `CHECKS` on a sample of the fresh lists alone.

Queries are searched again because something has changed for them. It is therefore normal that they have other top hits
than before, or that one new document leads many of them, and the checks for those signs are not among `CHECKS`.
"""

from collections.abc import Iterator, Mapping
from datetime import date

import numpy as np
import pyarrow as pa

from nightfuse.internal.audit.check_input import ModelCheckInput
from nightfuse.internal.audit.checks import agreement, depth, order, stability
from nightfuse.internal.lists import packed
from nightfuse.internal.store import bucket_files
from nightfuse.internal.store.list_keys import Origins, compute_keys, is_among
from nightfuse.internal.store.lists import CompactedLists
from nightfuse.internal.store.manifest import CheckResult
from nightfuse.internal.store.store import Store

# No further file is read once the sample has the first number of queries, and it is cut to the second.
_ENOUGH_QUERIES = 150
_MAX_QUERIES = 500


def choose_fresh_queries(store: Store, lists_record: CompactedLists, night: date) -> list[str]:
    """Return the ids of some queries whose list is from this night's incremental dump, reading few files."""
    if lists_record.carried is None or not lists_record.carried.fresh_hits:
        return []
    origins = Origins.load(store, lists_record.file(lists_record.carried.origins))
    fresh_keys = origins.queries[origins.searched_on == night.toordinal()]
    chosen: list[str] = []
    for file in lists_record.bucket_files:
        for query_ids in bucket_files.read_query_ids(store, file):
            chosen += query_ids.filter(is_among(compute_keys(query_ids), fresh_keys)).to_pylist()
        if len(chosen) >= _ENOUGH_QUERIES:
            break
    return chosen[:: len(chosen) // _MAX_QUERIES + 1]


def describe_samples(
    input_lists: Mapping[str, CompactedLists], samples: Mapping[str, pa.RecordBatch]
) -> dict[str, CompactedLists]:
    """Return the records that the models would have if their samples were all of their lists."""
    records = {}
    for name, lists_record in input_lists.items():
        counts = {"queries": len(samples[name]), "rows_kept": int(packed.count_hits_per_list(samples[name]).sum())}
        records[name] = lists_record.model_copy(update={"summary": lists_record.summary.model_copy(update=counts)})
    return records


def label_result(result: CheckResult) -> CheckResult:
    """Return the result of one of `CHECKS` under a name and with a finding that say what it is about."""
    finding = f"In a sample of the fresh lists, {result.finding}"
    return result.model_copy(update={"name": f"fresh_{result.name}", "finding": finding})


def _check_documents(model: ModelCheckInput) -> Iterator[CheckResult]:
    """Fail a model whose fresh lists have entirely other documents than before, even if every model's have."""
    for comparison in model.comparisons:
        if model.name not in comparison.stability:
            continue
        verdict = stability.judge(comparison, model.name, model.limits.max_changed_queries, model.baseline)
        if not verdict.is_about_order:
            yield model.build_result(
                "stability",
                passed=verdict.passed,
                finding=f"{model.name} {verdict.statement}.",
                example=verdict.example,
                advice=f"Check whether its producer has {verdict.likely_cause}. A new model needs a full dump.",
                setting="max_changed_queries",
            )


def _check_query_ids(model: ModelCheckInput) -> Iterator[CheckResult]:
    """Fail a model that has delivered lists under ids which belong to no query."""
    carried = model.lists.carried
    if carried is None or not carried.unknown_queries or model.name not in model.samples:
        return
    query_ids = model.samples[model.name]["query_id"]
    examples = query_ids.filter(np.isin(compute_keys(query_ids), np.array(carried.unknown_keys, np.uint64)))
    yield model.build_result(
        "query_ids",
        passed=False,
        finding=f"{model.name} has query ids that match no question and no list that is carried over from "
        f"{carried.base_night}. Its dump has {carried.unknown_queries:,} of them.",
        example=examples[0].as_py() if len(examples) else None,
        advice="Check that its producer writes the ids as it did before, and that the questions have every new query.",
    )


CHECKS = [_check_query_ids, depth.check, order.check, _check_documents, agreement.check]
"""The model checks that also apply to the fresh lists alone."""
