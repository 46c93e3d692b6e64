"""Explain why a document has its rank for a query, or why it is missing.

This is the work behind `nightfuse explain`. The published Delta table holds only each query's final hits. To see the
rest, the query is fused again from the models' stored lists with the release's settings, but without the cut at
`top_k`. If that does not give exactly the published scores, an error is raised.

A *blocked* document is one on the block list, which removes it from every ranking, as for a takedown request.
"""

from dataclasses import dataclass
from datetime import date
from math import isnan
from typing import Any, NamedTuple

import pyarrow as pa

from nightfuse.errors import NightfuseError, UnknownQueryError
from nightfuse.internal.analysis.query_lists import QueryLists
from nightfuse.internal.config.base import MAX_RANK
from nightfuse.internal.fusion import kernel
from nightfuse.internal.fusion.chunks import extract_document_id
from nightfuse.internal.store.manifest import Manifest
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.takedowns.reading import open_rankings
from nightfuse.internal.takedowns.spelling import normalize_id

# A fused hit is a dict of the table's columns, such as `doc_id`, `rank` and `score`.
_Row = dict[str, Any]
_PAST_DEPTH_NOTE = "past its depth limit"


@dataclass(frozen=True)
class ModelContribution:
    """What one model adds to one document's fused score.

    Attributes:
        model: The model's name.
        rank: The document's rank in the model's list, or None if the model did not return it. With `merge_chunks`, it
            is the rank among documents.
        score: The model's own score for the document, or None if there is none.
        weight: The model's weight.
        contribution: The model's term in the fusion's formula, with the weight applied.
        note: Why the model adds nothing, such as "did not return it". It is empty if the model's hit counts.
        chunk_id: With `merge_chunks`, the model's best chunk of the document.
        chunk_rank: With `merge_chunks`, that chunk's rank in the model's dump.
        normalized: In fusion by score, the model's score on the common scale, before the weight is applied.
    """

    model: str
    rank: int | None
    score: float | None
    weight: float
    contribution: float
    note: str
    chunk_id: str | None = None
    chunk_rank: int | None = None
    normalized: float | None = None


@dataclass(frozen=True)
class HitExplanation:
    """Why one document has its rank, or has none.

    Attributes:
        doc_id: The document.
        rank: Its rank in the published ranking, or None if it is not there.
        fused_rank: Its rank after fusion, before reranking and the cut at `top_k`. It is None if the document was not
            fused, is blocked, or was removed by `max_chunks`.
        score: Its final score. Without a reranker, this is `fused_score`. With one, it is None if `rank` is.
        fused_score: Its score after fusion, or None if no model's hit counted for it.
        rerank_score: The reranker's score, or None if it was not reranked.
        gap_above: How much higher the fused score of the hit just above it is, or None if there is no such hit.
        gap_below: How much lower the fused score of the hit just below it is, or None if there is no such hit.
        parts: The contribution of each of the release's models.
        reasons: Sentences on anything that the scores do not show, such as a tie, a block or the reranker's effect.
        chunk_id: With `merge_chunks`, the chunk that represents the document.
    """

    doc_id: str
    rank: int | None
    fused_rank: int | None
    score: float | None
    fused_score: float | None
    rerank_score: float | None
    gap_above: float | None
    gap_below: float | None
    parts: list[ModelContribution]
    reasons: list[str]
    chunk_id: str | None = None


@dataclass(frozen=True)
class QueryExplanation:
    """The explanations of some documents for one query.

    Attributes:
        query_id: The query.
        night: The night of the release that is explained.
        release_id: The id of that release.
        formula: The fusion's formula, with the release's settings filled in.
        documents: An explanation for each top hit, or for the document that was asked about. A document that is split
            into chunks has one for each chunk.
        hits: How many hits the published ranking has.
    """

    query_id: str
    night: date
    release_id: str
    formula: str
    documents: list[HitExplanation]
    hits: int


def explain_query(
    snapshot: Snapshot, release: Manifest, query_id: str | int, doc_id: str | int | None = None, top: int = 10
) -> QueryExplanation:
    """Explain the top of a query's published ranking, or one document.

    Args:
        snapshot: The version of the Delta table, whose block list applies.
        release: The release to explain.
        query_id: The query.
        doc_id: One document to explain, whether or not it is in the ranking.
        top: How many hits to explain, if no document is named.

    Raises:
        UnknownQueryError: No model has a list for the query.
        NightfuseError: `top` is below 1, or the published scores are not those that the release's lists give.
    """
    if not isinstance(top, int) or top < 1:
        raise NightfuseError("`top_k` must be an integer of at least 1.")
    query_id = str(query_id).strip()
    doc_id = "" if doc_id is None else str(doc_id).strip()
    explainer = _Explainer(snapshot, release, query_id)
    doc_ids = explainer.resolve_id(doc_id) if doc_id else list(explainer.published)[:top]
    return QueryExplanation(
        query_id=query_id,
        night=release.night,
        release_id=release.release_id,
        formula=release.fusion.settings.formula,
        documents=[explainer.explain_hit(hit_id) for hit_id in doc_ids],
        hits=len(explainer.published),
    )


class _ModelHit(NamedTuple):
    rank: int
    score: float | None


class _Explainer:
    """One query at each step from the models' lists to the published ranking.

    Attributes:
        published: The rows of the published ranking by document id, best first.
    """

    def __init__(self, snapshot: Snapshot, release: Manifest, query_id: str) -> None:
        self._release = release
        self._has_fused_scores = bool(release.rerank and release.rerank.has_fused_scores)
        self._block_list = snapshot.block_list
        self._blocked_now = self._block_list.filter_for(release)
        self._blocked_at_fusion = self._block_list.filter_at_fusion(release)
        query_lists = QueryLists.from_release(snapshot.store, release, [query_id])
        weightings = query_lists.weightings
        self._fusion = query_lists.fusion

        # Each model's hits are kept as it returned them, and as they counted after `depth` and `merge_chunks`.
        self._returned_hits: dict[str, dict[str, _ModelHit]] = {}
        self._counted_hits: dict[str, dict[str, _ModelHit]] = {}
        for model, lists in query_lists.lists.items():
            if len(lists):
                self._returned_hits[model] = _unpack_hits(lists)
                prepared = kernel.prepare_lists_for_fusion(lists, weightings[model], self._fusion)
                self._counted_hits[model] = _unpack_hits(prepared)
        if not self._returned_hits:
            raise UnknownQueryError(f"The query {query_id!r} is not in the night {release.night}.")
        self._normalized_scores = _normalize_scores(query_lists) if self._fusion.method_info.needs_scores else {}

        # The candidates are all documents that get a fused score, even those that a block or `max_chunks` removes.
        uncut = self._fusion.model_copy(update={"top_k": MAX_RANK, "score_details": True})
        candidates = query_lists.fuse_rows(weightings, uncut.model_copy(update={"max_chunks": None}))
        self._candidates = {row["doc_id"]: row for row in candidates.to_pylist()}

        # The fused order is the ranking just before the run cut it at `top_k`, without what was blocked by then.
        self._fused_order = query_lists.fuse_rows(weightings, uncut, self._blocked_at_fusion).to_pylist()
        self._fused_ranks = {row["doc_id"]: row["rank"] for row in self._fused_order}

        rankings = open_rankings(snapshot, release)
        self._is_changed_by_another_writer = rankings.table_version is not None
        rows = rankings.get([query_id]).get(query_id)
        self.published: dict[str, _Row] = {row["doc_id"]: row for row in rows.to_pylist()} if rows else {}
        self._check_published_scores()

    def resolve_id(self, doc_id: str) -> list[str]:
        """Return the ids of the hits that a user means by `doc_id`.

        A document's id selects all of its chunks. With `merge_chunks`, a chunk's id selects its document instead.
        """
        if doc_id in self._candidates:
            return [doc_id]
        if self._fusion.merge_chunks:
            return [self._to_document_id(doc_id)]
        chunk_ids = [chunk_id for chunk_id in self._candidates if self._to_document_id(chunk_id) == doc_id]
        return chunk_ids or [doc_id]

    def explain_hit(self, doc_id: str) -> HitExplanation:
        """Explain one document, whether or not it is in the ranking."""
        candidate = self._candidates.get(doc_id, {})
        parts = [self._explain_contribution(model, doc_id) for model in self._release.models]
        published: _Row = {}
        fused_rank = gap_above = gap_below = None

        reasons = self._describe_block(doc_id, "It")
        chunk_id = candidate.get("chunk_id")
        if chunk_id and not reasons:
            reasons = self._describe_block(chunk_id, f"Its best chunk, {chunk_id!r},")

        if not candidate:
            reasons += self._describe_missing_candidate(parts)
        elif not reasons and doc_id not in self._fused_ranks:
            reasons = [self._describe_removal(doc_id)]
        elif not reasons:
            published = self.published.get(doc_id, {})
            fused_rank = self._fused_ranks[doc_id]
            # A hit that has been blocked since the fusion must not be named as a neighbour.
            higher = [row for row in self._fused_order[: fused_rank - 1] if self._is_allowed(row)]
            lower = [row for row in self._fused_order[fused_rank:] if self._is_allowed(row)]
            gap_above = higher[-1]["score"] - candidate["score"] if higher else None
            gap_below = candidate["score"] - lower[0]["score"] if lower else None
            reasons = self._describe_position(doc_id, higher, lower)

        return HitExplanation(
            doc_id=doc_id,
            rank=published.get("rank"),
            fused_rank=fused_rank,
            score=(published if self._has_fused_scores else candidate).get("score"),
            fused_score=candidate.get("score"),
            rerank_score=published.get("rerank_score"),
            gap_above=gap_above,
            gap_below=gap_below,
            parts=parts,
            reasons=reasons,
            chunk_id=chunk_id,
        )

    def _check_published_scores(self) -> None:
        column = "fused_score" if self._has_fused_scores else "score"
        for doc_id, row in self.published.items():
            if self._candidates.get(doc_id, {}).get("score") != row[column]:
                raise NightfuseError(
                    f"The lists of release {self._release.release_id} do not give the table's scores, so the table's "
                    "rows were damaged, or changed by another writer. Run `nightfuse verify`."
                )

    def _to_document_id(self, hit_id: str) -> str:
        return extract_document_id(hit_id, self._fusion.document) if self._fusion.document else hit_id

    def _is_allowed(self, row: _Row) -> bool:
        return self._blocked_now.allows_hit(row["doc_id"], row.get("chunk_id"))

    def _explain_contribution(self, model: str, doc_id: str) -> ModelContribution:
        returned_hits = self._returned_hits.get(model, {})
        chunk_id = None
        if self._fusion.merge_chunks:
            # The hits are in rank order, so the first chunk of the document is its best.
            chunk_id = next((hit_id for hit_id in returned_hits if self._to_document_id(hit_id) == doc_id), None)
        returned = returned_hits.get(chunk_id or doc_id)
        # A hit past the model's depth did not count, but its rank is still shown.
        counted = self._counted_hits.get(model, {}).get(doc_id, returned)

        details = self._candidates.get(doc_id, {}).get("details", [])
        return ModelContribution(
            model=model,
            rank=counted.rank if counted else None,
            score=returned.score if returned else None,
            weight=self._release.models[model].weighting.weight,
            contribution=next((part["contribution"] for part in details if part["model"] == model), 0.0),
            note=self._note_why_model_adds_nothing(model, returned),
            chunk_id=chunk_id,
            chunk_rank=returned.rank if returned and chunk_id else None,
            normalized=self._normalized_scores.get((model, doc_id)),
        )

    def _note_why_model_adds_nothing(self, model: str, hit: _ModelHit | None) -> str:
        """Return a few words on why a model's hit does not count, or an empty string if it does."""
        release_model = self._release.models[model]
        if model not in self._returned_hits:
            return "absent that night" if release_model.lists is None else "has no list for this query"
        if hit is None:
            return "did not return it"
        if not release_model.weighting.weight:
            return "has weight 0"
        if release_model.weighting.depth and hit.rank > release_model.weighting.depth:
            return f"{_PAST_DEPTH_NOTE} of {release_model.weighting.depth}"
        return ""

    def _describe_block(self, doc_id: str, subject: str) -> list[str]:
        """Return one sentence that starts with `subject` if the document is blocked, and otherwise an empty list."""
        block = self._block_list.find_block(doc_id, self._release) if doc_id in self._blocked_now else None
        if block is None:
            return []
        how = ""
        if block.is_prefix:
            how = f" by the prefix {block.doc_id!r}"
        elif block.doc_id != doc_id:
            is_same_id = normalize_id(block.doc_id) == normalize_id(doc_id)
            how = f" as {block.doc_id!r}" if is_same_id else f" with its document {block.doc_id!r}"
        why = f": {block.reason}" if block.reason else ", with no reason given."
        return [f"{subject} was blocked{how} on {block.blocked_at:%Y-%m-%d at %H:%M} UTC{why}"]

    def _describe_missing_candidate(self, parts: list[ModelContribution]) -> list[str]:
        """Say why a document got no fused score at all."""
        reasons = []
        for part in parts:
            if part.rank:
                obstacle = f"that is {part.note}" if part.note.startswith(_PAST_DEPTH_NOTE) else part.note
                reasons.append(f"{part.model} returned it at rank {part.rank}, but {obstacle}.")
        if not reasons:
            reasons.append("No model returned it.")
        for model in self._release.missing_models:
            reasons.append(f"{model} was absent that night: {self._release.models[model].absent}")
        return reasons

    def _describe_removal(self, doc_id: str) -> str:
        """Say why a candidate that is not blocked now is missing from the fused order."""
        max_chunks = self._fusion.max_chunks
        if not max_chunks or doc_id in self._blocked_at_fusion:
            return "It was blocked when this release was fused. A new run of the night brings it back."
        document_id = self._to_document_id(doc_id)
        better = ", ".join(repr(hit_id) for hit_id in self._fused_ranks if self._to_document_id(hit_id) == document_id)
        return f"`max_chunks` is {max_chunks}, and its document {document_id!r} has better chunks: {better}."

    def _describe_position(self, doc_id: str, higher: list[_Row], lower: list[_Row]) -> list[str]:
        """Say what else decided a fused hit's rank, given the hits above and below it that are not blocked."""
        fused_rank = self._fused_ranks[doc_id]
        score = self._candidates[doc_id]["score"]
        published = self.published.get(doc_id)

        reasons = []
        if published is None:
            reasons.append(self._describe_cut(fused_rank, score))
        if higher and higher[-1]["score"] == score:
            reasons.append(f"It ties with {higher[-1]['doc_id']!r} just above it; the smaller id comes first.")
        if lower and lower[0]["score"] == score:
            reasons.append(f"It ties with {lower[0]['doc_id']!r} just below it; the smaller id comes first.")
        if published is None:
            return reasons

        rerank = self._release.rerank
        if published.get("rerank_score") is not None:
            effect = "and left it at" if fused_rank == published["rank"] else f"moving it from {fused_rank} to"
            reasons.append(f"The reranker scored it {published['rerank_score']:.4g}, {effect} {published['rank']}.")
            if rerank and rerank.weight != 1:
                reasons.append(f"That score was blended with the fused score, at the weight {rerank.weight:g}.")
        elif len(higher) < fused_rank - 1:
            reasons.append(f"It was fused at {fused_rank}, and has moved up past blocked hits.")
        return reasons

    def _describe_cut(self, fused_rank: int, score: float) -> str:
        """Say why a hit of the fused order is not in the published ranking."""
        top_k = self._fusion.top_k
        if fused_rank > top_k:
            last = self._fused_order[top_k - 1]
            shortfall = last["score"] - score
            if shortfall:
                comparison = f"{shortfall:.6g} short of {last['doc_id']!r}"
            else:
                comparison = f"tied with {last['doc_id']!r}, whose id is smaller,"
            return f"It fell below the cut: fused at {fused_rank}, and {comparison} in the last place, {top_k}."

        keep = self._release.rerank.keep if self._release.rerank else None
        expected_hits = min(top_k, keep or top_k, len(self._fused_order))
        if self._is_changed_by_another_writer and len(self.published) < expected_hits:
            return f"It was fused at {fused_rank}, but another writer has deleted rows of this query from the table."
        kept_hits = keep or len(self.published)
        return f"It was fused at {fused_rank}, but is not among the {kept_hits} that were kept after reranking."


def _unpack_hits(lists: pa.RecordBatch) -> dict[str, _ModelHit]:
    """Return the hits of a batch's only list by id, in rank order. A batch stores a missing score as NaN."""
    doc_ids = lists["doc_ids"][0].as_py()
    ranks = lists["ranks"][0].as_py()
    scores = [None if score is None or isnan(score) else score for score in lists["scores"][0].as_py()]
    return {doc_id: _ModelHit(rank, score) for doc_id, rank, score in zip(doc_ids, ranks, scores, strict=True)}


def _normalize_scores(query_lists: QueryLists) -> dict[tuple[str, str], float]:
    """Return the normalized scores by model and document id.

    The fusion does not report them, but they equal the models' contributions to a plain sum in which each weight is 1.
    """
    weightings = {
        model: weighting.model_copy(update={"weight": 1.0 if weighting.weight else 0.0})
        for model, weighting in query_lists.weightings.items()
    }
    plain_sum = {"method": "sum", "top_k": MAX_RANK, "max_chunks": None, "score_details": True}
    rows = query_lists.fuse_rows(weightings, query_lists.fusion.model_copy(update=plain_sum)).to_pylist()
    return {
        (part["model"], row["doc_id"]): part["contribution"] for row in rows for part in row["details"] if part["rank"]
    }
