"""Gather what the audit reads from the store: tonight's samples, the baseline, and the earlier lists to compare."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.internal.audit import fresh_lists, sampling
from nightfuse.internal.audit.baseline import Baseline, find_baseline
from nightfuse.internal.audit.checks import stability
from nightfuse.internal.audit.comparison import Comparison, compare_with_release
from nightfuse.internal.lists.buckets import compute_buckets
from nightfuse.internal.store.lists import CompactedLists
from nightfuse.internal.store.manifest import QuestionMatch
from nightfuse.internal.store.runs import Run
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.texts.questions import QuestionIndex


@dataclass(frozen=True)
class Evidence:
    """What the audit has read for one night.

    Attributes:
        samples: Each model's lists for a sample of the queries.
        sampling_step: One query in this many is in the sample.
        baseline: The releases that show what is usual.
        comparisons: The sampled lists beside those of the previous night. If the baseline has older nights, a second
            comparison is with the oldest, which shows a change that has grown slowly.
        fresh: For some models with incremental dumps, the evidence on queries that all of them have searched again.
    """

    samples: dict[str, pa.RecordBatch]
    sampling_step: int
    baseline: Baseline
    comparisons: list[Comparison]
    fresh: dict[tuple[str, ...], "Evidence"] = field(default_factory=dict)

    def only_for(self, models: Collection[str]) -> "Evidence":
        """Return the evidence as it would be if the night had only these models."""
        if self.samples.keys() == set(models):
            return self
        comparisons = []
        for comparison in self.comparisons:
            pairs = {name: model_pairs for name, model_pairs in comparison.pairs.items() if name in models}
            comparisons.append(replace(comparison, pairs=pairs))
        fresh = {names: evidence.only_for(models) for names, evidence in self.fresh.items()}
        samples = {name: self.samples[name] for name in models}
        return replace(self, samples=samples, comparisons=comparisons, fresh=fresh)

    def match_questions(self, questions: QuestionIndex) -> QuestionMatch:
        """Count how many of the sampled queries are among the night's questions."""
        query_ids = pa.chunked_array([sample["query_id"] for sample in self.samples.values()], pa.string()).unique()
        question_ids = questions.rows["query_id"]
        sampled_question_ids = question_ids.filter(compute_buckets(question_ids, self.sampling_step) == 0)
        without_question = _subtract(query_ids, sampled_question_ids)
        return QuestionMatch(
            questions=len(question_ids),
            sampled_questions=len(sampled_question_ids),
            sampled_queries=len(query_ids),
            without_question=len(without_question),
            example_without_question=pc.min(without_question).as_py(),
            example_without_hits=pc.min(_subtract(sampled_question_ids, query_ids)).as_py(),
        )


def gather_evidence(
    run: Run, input_lists: Mapping[str, CompactedLists], questions: QuestionIndex | None, snapshot: Snapshot
) -> Evidence:
    """Read the samples and the earlier releases.

    Args:
        run: The run, with its settings.
        input_lists: For each model with a weight above 0, the record that describes its files of hits for tonight.
        questions: Tonight's questions, if there are any.
        snapshot: The version of the table in which the earlier releases are looked up.

    Raises:
        DamagedError: A file of tonight's lists is damaged.
    """
    step = sampling.choose_sampling_step(input_lists)
    samples = sampling.sample_lists(run.store, input_lists, step, run.fusion)
    baseline = find_baseline(snapshot, run.night, input_lists)

    comparisons: list[Comparison] = []
    for release in baseline.predecessors:
        comparison = compare_with_release(run.store, samples, questions, release, run.fusion)
        if _is_stable(comparison, run, baseline):
            comparisons = [comparison]
            break
        comparisons = comparisons or [comparison]
    # A forced release may have been a fault that lasted one night, so later nights need not resemble it.
    oldest = next((release for release in reversed(baseline.releases) if not release.is_forced), None)
    if comparisons and oldest and oldest.night < comparisons[0].release.night:
        comparisons.append(compare_with_release(run.store, samples, questions, oldest, run.fusion, is_distant=True))
    fresh = {} if baseline.with_same_lists else _gather_fresh_evidence(run, input_lists, questions, baseline)
    return Evidence(samples, step, baseline, comparisons, fresh)


def _gather_fresh_evidence(
    run: Run, input_lists: Mapping[str, CompactedLists], questions: QuestionIndex | None, baseline: Baseline
) -> dict[tuple[str, ...], Evidence]:
    """Read every model's lists for the queries that a model has searched again. Models often share those queries."""
    names_by_queries = defaultdict[tuple[str, ...], list[str]](list)
    for name, lists_record in input_lists.items():
        query_ids = fresh_lists.choose_fresh_queries(run.store, lists_record, run.night)
        if query_ids:
            names_by_queries[tuple(query_ids)].append(name)

    fresh = {}
    for sampled_ids, names in names_by_queries.items():
        samples = sampling.look_up_lists(run.store, input_lists, sampled_ids, run.fusion)
        # The lists were carried over from the newest earlier night, even if that one was forced.
        earlier = [release for release in baseline.predecessors if release.night < run.night]
        comparisons = [compare_with_release(run.store, samples, questions, base, run.fusion) for base in earlier[:1]]
        fresh[tuple(names)] = Evidence(samples, 1, baseline, comparisons)
    return fresh


def _subtract(ids: pa.Array, other_ids: pa.Array) -> pa.Array:
    return ids.filter(pc.invert(pc.is_in(ids, other_ids)))


def _is_stable(comparison: Comparison, run: Run, baseline: Baseline) -> bool:
    """Return whether some lists could be compared, and no model's have changed too much."""
    verdicts = [
        stability.judge(comparison, name, run.models[name].audit.max_changed_queries, baseline)
        for name in comparison.stability
    ]
    return bool(verdicts) and all(verdict.passed for verdict in verdicts)
