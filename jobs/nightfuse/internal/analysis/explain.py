"""Why a document stands where it does, or is missing: the query is fused again, with its release's own settings."""

from dataclasses import dataclass
from datetime import date
from typing import Any

import pyarrow as pa

from nightfuse.errors import NightfuseError, UnknownQueryError
from nightfuse.internal.analysis.query_lists import QueryLists
from nightfuse.internal.config.base import MAX_RANK
from nightfuse.internal.fusion import kernel
from nightfuse.internal.fusion.chunks import extract_document_id
from nightfuse.internal.store.manifest import Manifest
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.takedowns.reading import open_rankings


@dataclass(frozen=True)
class ModelContribution:
    model: str
    rank: int | None
    score: float | None
    weight: float
    contribution: float
    note: str
    """Why the model adds nothing, where it does not."""
    chunk_id: str | None = None
    chunk_rank: int | None = None
    """With `merge_chunks`, its best chunk of the document, and that one's rank in the dump."""
    normalized: float | None = None
    """In fusion by score: its score on the common scale, before the weight."""


@dataclass(frozen=True)
class HitExplanation:
    doc_id: str
    rank: int | None
    """In the published ranking."""
    fused_rank: int | None
    score: float | None
    rerank_score: float | None
    gap_above: float | None
    gap_below: float | None
    parts: list[ModelContribution]
    reasons: list[str]
    chunk_id: str | None = None


@dataclass(frozen=True)
class QueryExplanation:
    query_id: str
    night: date
    release_id: str
    formula: str
    documents: list[HitExplanation]
    hits: int
    """How many the published ranking has."""


def explain_query(
    snapshot: Snapshot, release: Manifest, query_id: str, doc_id: str | None = None, top: int = 10
) -> QueryExplanation:
    """The top of the published ranking, or one document, listed or not."""
    query = _Query(snapshot, release, query_id.strip())
    doc_ids = query.named(doc_id.strip()) if doc_id else list(query.published)[:top]
    documents = [query.standing(doc) for doc in doc_ids]
    return QueryExplanation(
        query.id, release.night, release.release_id, release.fusion.settings.formula, documents, len(query.published)
    )


class _Query:
    def __init__(self, snapshot: Snapshot, release: Manifest, query_id: str) -> None:
        self.id, self._release, self._blocks = query_id, release, snapshot.block_list
        query_lists = QueryLists.from_release(snapshot.store, release, [query_id])
        self._fusion = fusion = query_lists.fusion
        self._listed = {model: _hits_of(lists) for model, lists in query_lists.lists.items() if len(lists)}
        if not self._listed:
            raise UnknownQueryError(f"The query {query_id!r} is not in the night {release.night}.")
        self._counted = {
            model: _hits_of(
                kernel.prepare_lists_for_fusion(query_lists.lists[model], query_lists.weightings[model], fusion)
            )
            for model in self._listed
        }
        uncut = fusion.model_copy(update={"top_k": MAX_RANK, "score_details": True})
        every = query_lists.fuse_rows(query_lists.weightings, uncut.model_copy(update={"max_chunks": None})).to_pylist()
        self._fused = {row["doc_id"]: row for row in every}
        self._normalized = _normalized(query_lists) if fusion.method_info.needs_scores else {}
        # As it stood before the cut, and so without what was blocked by then.
        self._order = query_lists.fuse_rows(
            query_lists.weightings, uncut, self._blocks.filter_at_fusion(release)
        ).to_pylist()
        self._places = {row["doc_id"]: row["rank"] for row in self._order}
        rankings = open_rankings(snapshot, release)
        self._blocked = self._blocks.filter_for(release)
        self._is_altered = rankings.table_version is not None
        rows = rankings.get([query_id]).get(query_id)
        self.published = {row["doc_id"]: row for row in (rows.to_pylist() if rows else [])}
        if any(self._fused.get(doc, {}).get("score") != row["score"] for doc, row in self.published.items()):
            raise NightfuseError(
                f"The lists of release {release.release_id} do not give the table's scores, so these were damaged, or "
                "changed by another writer. Run `nightfuse verify`."
            )

    def _document(self, doc: str) -> str:
        return extract_document_id(doc, self._fusion.document) if self._fusion.document else doc

    def named(self, name: str) -> list[str]:
        """A document's chunks, or where those are merged a chunk's document."""
        if name in self._fused:
            return [name]
        if self._fusion.merge_chunks:
            return [self._document(name)]
        return [doc for doc in self._fused if self._document(doc) == name] or [name]

    def standing(self, doc: str) -> HitExplanation:
        fused, stored, place = self._fused.get(doc), self.published.get(doc, {}), self._places.get(doc)
        parts, chunk = [self._part(model, doc, fused) for model in self._release.models], (fused or {}).get("chunk_id")
        blocked = self._why_blocked(doc) or (self._why_blocked(chunk, f"Its best chunk, {chunk!r},") if chunk else [])
        if fused is None:
            return HitExplanation(
                doc, None, None, None, None, None, None, parts, blocked + self._why_no_candidate(parts)
            )
        score = fused["score"]
        if blocked or place is None:
            return HitExplanation(
                doc, None, None, score, None, None, None, parts, blocked or [self._why_left(doc)], chunk
            )
        higher, lower = (list(filter(self._is_shown, rows)) for rows in (self._order[: place - 1], self._order[place:]))
        above, below = higher[-1] if higher else None, lower[0] if lower else None
        reasons = [] if stored else [self._why_cut(place, score)]
        for side, other in (("above", above), ("below", below)):
            if other and other["score"] == score:
                reasons.append(f"It ties with {other['doc_id']!r} just {side} it; the smaller id comes first.")
        if stored.get("rerank_score") is not None:
            moved = f"moving it from {place} to" if place != stored["rank"] else "and left it at"
            reasons.append(f"The reranker scored it {stored['rerank_score']:.4g}, {moved} {stored['rank']}.")
        elif stored and len(higher) < place - 1:
            reasons.append(f"It was fused at {place}, and has moved up past blocked hits.")
        return HitExplanation(
            doc,
            stored.get("rank"),
            place,
            score,
            stored.get("rerank_score"),
            above["score"] - score if above else None,
            score - below["score"] if below else None,
            parts,
            reasons,
            chunk,
        )

    def _is_shown(self, row: dict[str, Any]) -> bool:
        return self._blocked.allows_hit(row["doc_id"], row.get("chunk_id"))

    def _why_blocked(self, doc: str, subject: str = "It") -> list[str]:
        block = self._blocks.find_block(doc, self._release) if doc in self._blocked else None
        if block is None:
            return []
        kind = "by the prefix" if block.is_prefix else "with its document"
        how = f" {kind} {block.doc_id!r}" if block.is_prefix or block.doc_id != doc else ""
        why = f": {block.reason}" if block.reason else ", with no reason given."
        return [f"{subject} was blocked{how} on {block.blocked_at:%Y-%m-%d at %H:%M} UTC{why}"]

    def _why_left(self, doc: str) -> str:
        document, most = self._document(doc), self._fusion.max_chunks
        if most and doc not in self._blocks.filter_at_fusion(self._release):
            better = ", ".join(repr(other) for other in self._places if self._document(other) == document)
            return f"`max_chunks` is {most}, and its document {document!r} has better chunks: {better}."
        return "It was blocked when this release was fused. A new run of the night brings it back."

    def _part(self, model: str, doc: str, fused: dict[str, Any] | None) -> ModelContribution:
        member, listed, chunk = self._release.models[model], self._listed.get(model, {}), None
        if self._fusion.merge_chunks:
            chunk = next((name for name in listed if self._document(name) == doc), None)
        rank, score = listed.get(chunk or doc, (None, None))
        note = ""
        if member.lists is None and model not in self._listed:
            note = "absent that night"
        elif model not in self._listed:
            note = "has no list for this query"
        elif rank is None:
            note = "did not return it"
        elif not member.weighting.weight:
            note = "has weight 0"
        elif member.weighting.depth and rank > member.weighting.depth:
            note = f"past its depth limit of {member.weighting.depth}"
        details = fused["details"] if fused else []
        contribution = next((part["contribution"] for part in details if part["model"] == model), 0.0)
        counted, _ = self._counted.get(model, {}).get(doc, (rank, None))
        score, normalized = score if score == score else None, self._normalized.get((model, doc))
        of_chunk = (chunk, rank if chunk else None)
        return ModelContribution(
            model, counted, score, member.weighting.weight, contribution, note, *of_chunk, normalized
        )

    def _why_no_candidate(self, parts: list[ModelContribution]) -> list[str]:
        reasons = [
            f"{part.model} returned it at rank {part.rank}, but {_is(part.note)}." for part in parts if part.rank
        ]
        absent = [
            f"{name} was absent that night: {self._release.models[name].absent}"
            for name in self._release.missing_models
        ]
        return [*(reasons or ["No model returned it."]), *absent]

    def _why_cut(self, place: int, score: float) -> str:
        cut, keep = self._fusion.top_k, self._release.rerank.keep if self._release.rerank else None
        if place <= cut and self._is_altered and len(self.published) < min(cut, keep or cut, len(self._order)):
            return f"It was fused at {place}, but another writer has deleted rows of this query from the table."
        if place <= cut:
            kept = keep or len(self.published)
            return f"It was fused at {place}, but is not among the {kept} that were kept after reranking."
        last = self._order[cut - 1]
        short = last["score"] - score
        by = (
            f"{short:.6g} short of {last['doc_id']!r}"
            if short
            else f"tied with {last['doc_id']!r}, whose id is smaller,"
        )
        return f"It fell below the cut: fused at {place}, and {by} in the last place, {cut}."


def _normalized(query_lists: QueryLists) -> dict[tuple[str, str], float]:
    """By model and document. They are the terms of a plain sum at weight 1."""
    weightings = {
        name: weighting.model_copy(update={"weight": float(weighting.weight > 0)})
        for name, weighting in query_lists.weightings.items()
    }
    plain = {"method": "sum", "top_k": MAX_RANK, "max_chunks": None, "score_details": True}
    rows = query_lists.fuse_rows(weightings, query_lists.fusion.model_copy(update=plain)).to_pylist()
    return {
        (part["model"], row["doc_id"]): part["contribution"] for row in rows for part in row["details"] if part["rank"]
    }


def _hits_of(lists: pa.RecordBatch) -> dict[str, tuple[int, float]]:
    """Each hit's rank and score, in the one list."""
    ids, ranks, scores = (lists[name][0].as_py() for name in ("doc_ids", "ranks", "scores"))
    return dict(zip(ids, zip(ranks, scores, strict=True), strict=True))


def _is(note: str) -> str:
    return f"that is {note}" if note.startswith("past") else note
