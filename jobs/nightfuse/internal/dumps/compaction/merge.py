"""The second half of compaction: join a bucket's partial lists into one ranked list for each query."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields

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
from nightfuse.internal.dumps import limits
from nightfuse.internal.dumps.compaction.partial_lists import ORIGIN, too_long
from nightfuse.internal.dumps.validation import list_labels
from nightfuse.internal.dumps.validation.evidence import DumpEvidence, Ordering
from nightfuse.internal.dumps.validation.score_direction import Steps, steps_of
from nightfuse.internal.fusion.candidates import find_candidates
from nightfuse.internal.fusion.top_hits import select_top_hits
from nightfuse.internal.lists import flat, packed


@dataclass
class MergeCounts:
    queries: int = 0
    hits: int = 0
    duplicates: int = 0
    steps: Steps = field(default_factory=Steps)

    def __add__(self, other: "MergeCounts") -> "MergeCounts":
        return MergeCounts(*(getattr(self, count.name) + getattr(other, count.name) for count in fields(self)))


class MixedListsError(DumpError):
    """Names its files by number, since a bucket does not know their names."""

    file_numbers: list[int]


@dataclass
class ListMerger:
    """One dump's partial lists of one bucket, packed or flat, and the evidence of the whole dump."""

    evidence: DumpEvidence
    partial_lists: list[pa.RecordBatch] = field(default_factory=list)
    counts: MergeCounts = field(default_factory=MergeCounts)

    def merge_lists(self) -> Iterator[tuple[pa.RecordBatch, pa.RecordBatch]]:
        """Lists sorted by query id, or the dump's refusal. It uses up `partials`, and adds to `counts`.

        Each batch comes packed, and then as it arrived if it needed no change, or else packed again.
        """
        ordering = self.evidence.decide_order()
        if not self.partial_lists:
            return
        partials, self.partial_lists = packed.concat_lists(self.partial_lists), []
        if self.evidence.ranks_unused and self.evidence.scoreless_count:
            partials = _with_scores(flat.to_packed(partials))
        query_ids, query_of = factorize_strings_sorted(partials["query_id"])
        order, starts = stable_argsort(query_of), compute_offsets(np.bincount(query_of))
        lengths = np.bincount(query_of, flat.count_hits_per_list(partials)).astype(np.int64)
        if lengths.max(initial=0) > limits.MAX_HITS_PER_LIST:
            raise too_long(query_ids[int(lengths.argmax())].as_py())
        for start, stop in split_into_batches(lengths, choose_hits_per_batch(flat.count_id_bytes(partials), lengths)):
            arrived = partials.take(order[starts[start] : starts[stop]]) if len(order) > 1 else partials
            chosen = flat.to_packed(arrived)
            self._require_one_list_each(chosen, ordering)
            ranked = _ranked(query_ids[start:stop], lengths[start:stop], chosen, ordering, self.counts, self.evidence)
            if ranked is None:
                yield chosen.select(packed.SCHEMA.names), arrived.drop_columns(list(ORIGIN))
            else:
                yield ranked, ranked

    def _require_one_list_each(self, partials: pa.RecordBatch, ordering: Ordering) -> None:
        """A column whose name does not give it away must also make lists that look like rivals."""
        if partials["label"].null_count == len(partials):
            return
        labelled = partials.filter(partials["label"].is_valid()) if partials["label"].null_count else partials
        queries, label = factorize_strings(labelled["query_id"]), factorize_strings(labelled["label"])
        starts = np.flatnonzero(mark_run_starts(queries))
        differs = np.maximum.reduceat(label, starts) > np.minimum.reduceat(label, starts)
        for start, stop in zip(starts[differs], np.append(starts[1:], len(label))[differs], strict=True):
            lists = labelled[start:stop]
            split = list_labels.split_by(lists["label"].to_pylist())
            is_open = ordering.by_score and self.evidence.read_options.order is None
            if split and (
                split.is_certain
                or (
                    list_labels.are_rivals(lists)
                    if is_open
                    else not ordering.by_score and list_labels.rank_alike(lists)
                )
            ):
                or_merge: tuple[str | Remedy, ...] = ()
                if is_open and not split.is_certain:
                    or_merge = (" If they are shards of one index, use ", *self.evidence.offer_order_by_score(), ".")
                error = MixedListsError(
                    f"query {lists['query_id'][0].as_py()!r} is in it more than once. ", *split.advice(), *or_merge
                )
                error.file_numbers = sorted(set(lists["file_number"].to_pylist()))[:2]
                raise error


def _with_scores(partials: pa.RecordBatch) -> pa.RecordBatch:
    """Without the hits that have no score, and the lists that had no others."""
    lengths, scores = packed.count_hits_per_list(partials), partials["scores"].flatten().to_numpy()
    scored = ~np.isnan(scores)
    left = np.bincount(compute_list_indices(lengths)[scored], minlength=len(lengths))
    doc_ids, ranks = partials["doc_ids"].flatten().filter(scored), partials["ranks"].flatten().to_numpy()[scored]
    lists = packed.pack_lists(partials["query_id"], left, doc_ids, ranks, scores[scored])
    whole = pa.record_batch([*lists.columns, *partials.columns[lists.num_columns :]], schema=partials.schema)
    return whole.filter((left > 0) | (lengths == 0))


def _ranked(
    query_ids: pa.Array,
    lengths: np.ndarray,
    partials: pa.RecordBatch,
    ordering: Ordering,
    counts: MergeCounts,
    evidence: DumpEvidence,
) -> pa.RecordBatch | None:
    """None if they are whole, in order, numbered from 1 and without duplicates already."""
    doc_ids, ranks, scores = packed.unpack_hits(partials)
    found, read = find_candidates(doc_ids, lengths), len(doc_ids)
    docs, merit = found.candidate_index_by_hit, -scores if ordering.direction == "distance" else scores
    is_first = np.zeros(read + 1, bool)
    is_first[compute_offsets(lengths)] = True

    order = None
    if ordering.by_score:
        if not (is_first[1:-1] | (merit[1:] < merit[:-1])).all():
            order, _ = select_top_hits(lengths, merit, doc_ids, np.arange(read), read)
    elif not (is_first[1:-1] | (ranks[1:] > ranks[:-1])).all():
        list_of = compute_list_indices(lengths)
        order = stable_argsort(list_of * np.int64(ranks.max() + 1) + ranks)
        if not mark_run_starts(list_of, ranks[order]).all():
            hits = pa.record_batch({"list": list_of, "rank": ranks, "id": doc_ids, "merit": -merit})
            order = pc.sort_indices(hits, [(name, "ascending") for name in hits.schema.names]).to_numpy()
            _check_shared_ranks(query_ids, list_of, partials, docs, order, evidence)

    if len(found.hit) < read:
        scores = np.where(found.listings[docs] > 1, scores + 0.0, scores)  # or the rows' order would pick 0 or -0
        ordered = docs if order is None else docs[order]
        by_doc = stable_argsort(ordered)
        kept = np.sort(by_doc[mark_run_starts(ordered[by_doc])])
        order, lengths = kept if order is None else order[kept], found.lengths
    if order is not None:
        doc_ids, ranks, scores = doc_ids.take(order), ranks[order], scores[order]

    counts.queries += int(np.count_nonzero(lengths))
    counts.hits += len(doc_ids)
    counts.duplicates += read - len(doc_ids)
    counts.steps += steps_of(lengths, ranks, scores)[0]
    if order is None and not ordering.by_score and ordering.first_rank == 1 and len(partials) == len(lengths):
        return None
    ranks = compute_positions(lengths) if ordering.by_score else ranks + (1 - ordering.first_rank)
    return packed.pack_lists(query_ids, lengths, doc_ids, ranks, scores)


def _check_shared_ranks(
    query_ids: pa.Array,
    list_of: np.ndarray,
    partials: pa.RecordBatch,
    docs: np.ndarray,
    order: np.ndarray,
    evidence: DumpEvidence,
) -> None:
    """A shared rank is a tie only if the documents have one score and come from one list of one file."""
    partial = compute_list_indices(packed.count_hits_per_list(partials))[order]
    ranks, scores = partials["ranks"].flatten().to_numpy()[order], partials["scores"].flatten().to_numpy()[order]
    file_number = partials["file_number"].to_numpy()[partial]
    starts = np.flatnonzero(mark_run_starts(list_of, ranks))

    def varies(column: np.ndarray) -> np.ndarray:
        return np.fmax.reduceat(column, starts) > np.fmin.reduceat(column, starts)

    by_position = np.maximum.reduceat(partials["by_position"].to_numpy(zero_copy_only=False)[partial], starts)
    clashes = np.flatnonzero(varies(docs[order]) & (varies(scores) | varies(file_number) | by_position))
    if not len(clashes):
        return
    start, stop = starts[clashes[0]], np.append(starts, len(order))[clashes[0] + 1]
    first, *_, last = partials["doc_ids"].flatten().take(order[start:stop]).to_pylist()
    file_numbers = sorted(set(file_number[start:stop].tolist()))
    query = query_ids[int(list_of[start])].as_py()
    fault = (
        f"for query {query!r}, the documents {first!r} and {last!r} both claim rank {ranks[start]} without being tied. "
    )
    split = list_labels.split_by(partials["label"].take(partial[start:stop]).to_pylist())
    advice = split.advice() if split else ("Keep one of them.",)
    shards = (
        (" If they are shards that each counted from 1, use ", *evidence.offer_order_by_score(), ".")
        if len(file_numbers) > 1 and not np.isnan(scores[start])
        else ()
    )
    error = MixedListsError(fault, "This looks like two dumps in one. ", *advice, *shards)
    error.file_numbers = file_numbers[:2]
    raise error
