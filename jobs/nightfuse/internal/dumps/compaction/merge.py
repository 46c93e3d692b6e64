"""Join one bucket's partial lists into one ranked list for each query.

This is the reduce side of the shuffle in `engine.jobs.compaction`. A partial list is consecutive hits of one query from
one file of a model's dump. After the shuffle, a bucket (a hash partition of the query ids) has all partial lists of its
queries. The merge sorts each query's hits by rank or by score, keeps only the best hit for each document, and makes the
ranks count from 1. Most dumps are already in that form, so each step first checks whether it has anything to do.

This is also the first time that all of a query's hits are in one place. So the merge is where a dump is refused if it
holds two separate lists for one query, such as those of two models.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.errors import DumpError, Remedy
from nightfuse.internal.arrays import (
    choose_hits_per_batch,
    compute_list_indices,
    compute_offsets,
    compute_positions,
    factorize_strings,
    factorize_strings_sorted,
    mark_run_starts,
    split_into_batches,
    stable_argsort,
)
from nightfuse.internal.compiled.strings import take_strings
from nightfuse.internal.dumps import limits
from nightfuse.internal.dumps.compaction.partial_lists import ORIGIN_COLUMNS, build_list_too_long_error
from nightfuse.internal.dumps.validation import list_labels
from nightfuse.internal.dumps.validation.evidence import DumpEvidence, Ordering
from nightfuse.internal.dumps.validation.score_direction import ScoreSteps, count_score_steps
from nightfuse.internal.fusion.candidates import find_candidates
from nightfuse.internal.fusion.top_hits import select_top_hits
from nightfuse.internal.lists import flat, packed


@dataclass
class MergeCounts:
    """What a merge produced. The counts of several buckets can be added up with `+`.

    Attributes:
        queries: The number of queries that have at least one hit.
        hits: The number of hits that were kept.
        duplicates: The number of hits that were dropped because their list already had the document.
        score_steps: How often the score falls and rises down the merged lists.
    """

    queries: int = 0
    hits: int = 0
    duplicates: int = 0
    score_steps: ScoreSteps = field(default_factory=ScoreSteps)

    def __add__(self, other: "MergeCounts") -> "MergeCounts":
        return MergeCounts(
            queries=self.queries + other.queries,
            hits=self.hits + other.hits,
            duplicates=self.duplicates + other.duplicates,
            score_steps=self.score_steps + other.score_steps,
        )


class MixedListsError(DumpError):
    """A dump holds several separate lists for one query.

    Attributes:
        file_numbers: The indices of one or two of the files concerned. A bucket's task does not know the files' names,
            so the caller adds them to the message.
    """

    file_numbers: list[int]


@dataclass
class ListMerger:
    """The merge of one dump's partial lists in one bucket.

    Attributes:
        evidence: What validation saw in the whole dump, and not only in this bucket. It decides how hits are sorted.
        partial_lists: Batches of partial lists with their `ORIGIN_COLUMNS`, each either packed (Arrow list columns,
            see `lists.packed`) or flat (byte strings, see `lists.flat`).
        counts: What the merge has produced so far.

    Example:
        >>> from nightfuse.internal.config.ranking import ReadOptions
        >>> from nightfuse.internal.dumps.compaction.partial_lists import build_partial_lists
        >>> from nightfuse.internal.dumps.schema.raw_rows import FileLayout, RawRows
        >>> layout = FileLayout("csv", {"query_id": "qid", "doc_id": "pid", "score": "score"})
        >>> rows = RawRows(layout, pa.array(["q1"] * 3), pa.array(["a", "b", "a"]), None, pa.array([2, 9, 1]), str)
        >>> evidence = DumpEvidence(ReadOptions())
        >>> merger = ListMerger(evidence, list(build_partial_lists([rows], "a.csv", 0, evidence)))
        >>> [lists.to_pylist() for lists, _ in merger.merge_lists()]
        [[{'query_id': 'q1', 'doc_ids': ['b', 'a'], 'ranks': [1, 2], 'scores': [9.0, 2.0]}]]
    """

    evidence: DumpEvidence
    partial_lists: list[pa.RecordBatch] = field(default_factory=list)
    counts: MergeCounts = field(default_factory=MergeCounts)

    def merge_lists(self) -> Iterator[tuple[pa.RecordBatch, pa.RecordBatch]]:
        """Merge the lists, in the order of their query ids. This empties `partial_lists`, so it works only once.

        Yields:
            Each batch of merged lists twice: in packed form, and in the form that is cheapest to store. The second
            batch is flat if the lists arrived flat and needed no change, which saves converting them back. Otherwise it
            is packed too.

        Raises:
            MixedListsError: The dump holds several separate lists for one query.
            DumpError: The evidence shows that the dump has to be refused, or a list is longer than the limit.
        """
        ordering = self.evidence.decide_order()
        if not self.partial_lists:
            return
        partials = flat.concat_lists(self.partial_lists)
        self.partial_lists = []
        if self.evidence.has_meaningless_ranks and self.evidence.scoreless_count:
            partials = _drop_scoreless_hits(flat.to_packed(partials))

        query_ids, query_of_partial = factorize_strings_sorted(partials["query_id"])
        order = stable_argsort(query_of_partial)
        query_starts = compute_offsets(np.bincount(query_of_partial))
        lengths = np.bincount(query_of_partial, flat.count_hits_per_list(partials)).astype(np.int64)
        if lengths.max(initial=0) > limits.MAX_HITS_PER_LIST:
            raise build_list_too_long_error(query_ids[int(lengths.argmax())].as_py())

        hits_per_batch = choose_hits_per_batch(flat.count_id_bytes(partials), lengths)
        for start, stop in split_into_batches(lengths, hits_per_batch):
            rows = order[query_starts[start] : query_starts[stop]]
            batch = flat.take_lists(partials, rows) if len(order) > 1 else partials
            packed_batch = flat.to_packed(batch)
            _refuse_differing_labels(packed_batch, ordering, self.evidence)
            merged = self._merge_batch(packed_batch, query_ids[start:stop], lengths[start:stop], ordering)
            if merged is None:
                yield packed_batch.select(packed.SCHEMA.names), batch.drop_columns(list(ORIGIN_COLUMNS))
            else:
                yield merged, merged

    def _merge_batch(
        self, partials: pa.RecordBatch, query_ids: pa.Array, lengths: np.ndarray, ordering: Ordering
    ) -> pa.RecordBatch | None:
        """Sort, deduplicate and number the hits of some queries, and add them to `counts`.

        Args:
            partials: All packed partial lists of these queries, sorted by query.
            query_ids: The distinct queries.
            lengths: The number of hits of each query.
            ordering: How the dump is ranked.

        Returns:
            The packed lists, or None if each partial list already is a whole list that needs no change.
        """
        doc_ids, ranks, scores = packed.unpack_hits(partials)
        hits_read = len(doc_ids)
        # A candidate is a distinct pair of a query and a document, so duplicate hits have the same one.
        candidates = find_candidates(doc_ids, lengths)
        candidate_of_hit = candidates.candidate_index_by_hit
        similarities = -scores if ordering.direction == "distance" else scores

        # `order` holds the indices of the hits to keep, best first. It stays None if the hits can stay as they are.
        order = None
        if ordering.by_score:
            if not _holds_within_lists(similarities[1:] < similarities[:-1], lengths):
                order, _ = select_top_hits(lengths, similarities, doc_ids, np.arange(hits_read), hits_read)
        elif not _holds_within_lists(ranks[1:] > ranks[:-1], lengths):
            query_of_hit = compute_list_indices(lengths)
            order, _ = select_top_hits(lengths, -ranks.astype(np.float64), doc_ids, np.arange(hits_read), hits_read)
            has_shared_ranks = not mark_run_starts(query_of_hit, ranks[order]).all()
            if has_shared_ranks:
                order = _sort_with_tie_breaks(query_of_hit, ranks, doc_ids, similarities)
                _refuse_false_ties(partials, order, query_ids, query_of_hit, candidate_of_hit, self.evidence)

        if len(candidates.first_hit_by_candidate) < hits_read:
            # Adding 0.0 turns -0.0 into 0.0. Otherwise the order of the rows would decide which of the two is kept.
            scores = np.where(candidates.hits_per_candidate[candidate_of_hit] > 1, scores + 0.0, scores)
            order = _drop_duplicates(order, candidate_of_hit)
            lengths = candidates.lengths
        if order is not None:
            doc_ids = take_strings(doc_ids, order)
            ranks = ranks.take(order)
            scores = scores.take(order)

        score_steps, _ = count_score_steps(lengths, ranks, scores)
        self.counts += MergeCounts(
            queries=int(np.count_nonzero(lengths)),
            hits=len(doc_ids),
            duplicates=hits_read - len(doc_ids),
            score_steps=score_steps,
        )

        if ordering.by_score:
            return packed.pack_lists(query_ids, lengths, doc_ids, compute_positions(lengths), scores)
        if order is None and ordering.first_rank == 1 and len(partials) == len(lengths):
            return None
        return packed.pack_lists(query_ids, lengths, doc_ids, ranks + (1 - ordering.first_rank), scores)


def _drop_scoreless_hits(partials: pa.RecordBatch) -> pa.RecordBatch:
    """Remove the hits without a score from packed partial lists, and the lists that had only such hits."""
    lengths = packed.count_hits_per_list(partials)
    doc_ids, ranks, scores = packed.unpack_hits(partials)
    has_score = ~np.isnan(scores)
    new_lengths = np.bincount(compute_list_indices(lengths)[has_score], minlength=len(lengths))
    lists = packed.pack_lists(
        partials["query_id"], new_lengths, doc_ids.filter(has_score), ranks[has_score], scores[has_score]
    )
    origin_columns = partials.columns[lists.num_columns :]
    lists = pa.record_batch([*lists.columns, *origin_columns], schema=partials.schema)
    return lists.filter((new_lengths > 0) | (lengths == 0))


def _holds_within_lists(holds_for_pair: np.ndarray, lengths: np.ndarray) -> bool:
    """Tell whether a comparison of each hit with the next is true everywhere, except from one list to the next."""
    is_list_boundary = np.zeros(len(holds_for_pair) + 2, bool)
    is_list_boundary[compute_offsets(lengths)] = True
    return bool((holds_for_pair | is_list_boundary[1:-1]).all())


def _sort_with_tie_breaks(
    query_of_hit: np.ndarray, ranks: np.ndarray, doc_ids: pa.Array, similarities: np.ndarray
) -> np.ndarray:
    """Return the order by query, rank, doc id and best score, which does not depend on the order of the rows."""
    keys = pa.record_batch({"query": query_of_hit, "rank": ranks, "doc_id": doc_ids, "distance": -similarities})
    # Arrow's indices are unsigned, which `take` refuses in NumPy 1.
    return pc.sort_indices(keys, [(name, "ascending") for name in keys.schema.names]).to_numpy().view(np.int64)


def _drop_duplicates(order: np.ndarray | None, candidate_of_hit: np.ndarray) -> np.ndarray:
    """Return `order` with only the first hit of each candidate. An `order` of None means the hits as they are."""
    candidates_in_order = candidate_of_hit if order is None else candidate_of_hit[order]
    by_candidate = stable_argsort(candidates_in_order)
    first_indices = np.sort(by_candidate[mark_run_starts(candidates_in_order[by_candidate])])
    return first_indices if order is None else order[first_indices]


# Refusing separate lists for one query


def _refuse_differing_labels(partials: pa.RecordBatch, ordering: Ordering, evidence: DumpEvidence) -> None:
    """Refuse a query whose partial lists differ in a column such as `model`. `partials` must be sorted by query."""
    if partials["label"].null_count == len(partials):
        return
    if partials["label"].null_count:
        partials = partials.filter(partials["label"].is_valid())
    starts = np.flatnonzero(mark_run_starts(factorize_strings(partials["query_id"])))
    stops = np.append(starts[1:], len(partials))
    labels_differ = _varies_within_groups(factorize_strings(partials["label"]), starts)
    for start, stop in zip(starts[labels_differ], stops[labels_differ], strict=True):
        _refuse_separate_lists(partials[start:stop], ordering, evidence)


def _refuse_separate_lists(partials: pa.RecordBatch, ordering: Ordering, evidence: DumpEvidence) -> None:
    """Refuse one query's partial lists if their labels (see `list_labels`) and hits show them to be separate lists.

    A column with an unknown name may just describe the documents, so it is not enough that its values differ.
    """
    column = list_labels.find_splitting_column(partials["label"].to_pylist())
    if column is None:
        return
    shard_advice: tuple[str | Remedy, ...] = ()
    if column.has_label_name:
        are_separate = True
    elif not ordering.by_score:
        are_separate = list_labels.have_same_ranks(partials)
    elif evidence.read_options.order is None:
        are_separate = list_labels.have_competing_hits(partials)
        shard_advice = (" If they are shards of one index, use ", *evidence.offer_order_by_score(), ".")
    else:
        # The user has declared the order, which is how a dump of shards is accepted.
        are_separate = False
    if are_separate:
        problem = f"query {partials['query_id'][0].as_py()!r} is in the dump more than once. "
        file_numbers = set(partials["file_number"].to_pylist())
        raise _build_mixed_lists_error(file_numbers, problem, *column.offer_where(), *shard_advice)


def _refuse_false_ties(
    partials: pa.RecordBatch,
    order: np.ndarray,
    query_ids: pa.Array,
    query_of_hit: np.ndarray,
    candidate_of_hit: np.ndarray,
    evidence: DumpEvidence,
) -> None:
    """Refuse two documents that share a rank without being tied.

    A real tie has one score and comes from one file. Ranks that are positions in an array (`by_position`) are never
    tied.

    Args:
        partials: Packed partial lists, sorted by query.
        order: The indices that sort their hits by query and rank.
        query_ids: The distinct queries.
        query_of_hit: The index in `query_ids` for each hit, which is the same before and after sorting.
        candidate_of_hit: A number for each unsorted hit, which is equal for a query's hits of the same document.
        evidence: The dump's evidence, for the advice in the message.
    """
    doc_ids, ranks, scores = packed.unpack_hits(partials)
    ranks = ranks[order]
    scores = scores[order]
    partial_of_hit = compute_list_indices(packed.count_hits_per_list(partials))[order]
    file_of_hit = partials["file_number"].to_numpy()[partial_of_hit]
    is_position = partials["by_position"].to_numpy(zero_copy_only=False)[partial_of_hit]

    # Each group holds the hits that one query has at one rank.
    starts = np.flatnonzero(mark_run_starts(query_of_hit, ranks))
    has_several_documents = _varies_within_groups(candidate_of_hit[order], starts)
    cannot_be_tie = (
        _varies_within_groups(scores, starts)
        | _varies_within_groups(file_of_hit, starts)
        | np.maximum.reduceat(is_position, starts)
    )
    false_ties = np.flatnonzero(has_several_documents & cannot_be_tie)
    if not len(false_ties):
        return

    start = starts[false_ties[0]]
    stop = np.append(starts, len(order))[false_ties[0] + 1]
    query_id = query_ids[int(query_of_hit[start])].as_py()
    tied_doc_ids = doc_ids.take(order[start:stop]).to_pylist()
    file_numbers = set(file_of_hit[start:stop].tolist())
    message: list[str | Remedy] = [
        f"for query {query_id!r}, the documents {tied_doc_ids[0]!r} and {tied_doc_ids[-1]!r} both claim rank "
        f"{ranks[start]} without being tied. This looks like two dumps in one. "
    ]
    column = list_labels.find_splitting_column(partials["label"].take(partial_of_hit[start:stop]).to_pylist())
    if column:
        message += column.offer_where()
    else:
        message.append("Keep one of them.")
    if len(file_numbers) > 1 and not np.isnan(scores[start]):
        message += [" If they are shards that each counted from 1, use ", *evidence.offer_order_by_score(), "."]
    raise _build_mixed_lists_error(file_numbers, *message)


def _varies_within_groups(values: np.ndarray, group_starts: np.ndarray) -> np.ndarray:
    """Mark each group of neighbouring values that are not all equal, ignoring NaN."""
    return np.fmax.reduceat(values, group_starts) > np.fmin.reduceat(values, group_starts)


def _build_mixed_lists_error(file_numbers: set[int], *message: str | Remedy) -> MixedListsError:
    error = MixedListsError(*message)
    error.file_numbers = sorted(file_numbers)[:2]
    return error
