"""Why a document stands where it does, or is missing: the query is fused again, with its release's own settings."""

from dataclasses import dataclass
from datetime import date
from typing import Any

from nightfuse.analysis.query_lists import QueryLists
from nightfuse.config.settings import MAX_RANK
from nightfuse.errors import NightfuseError, UnknownQueryError
from nightfuse.store.manifest import Manifest
from nightfuse.store.outside import rankings_of
from nightfuse.store.table import Snapshot


@dataclass(frozen=True)
class ModelShare:
    model: str
    rank: int | None
    score: float | None
    weight: float
    contribution: float
    note: str
    """Why the model adds nothing, where it does not."""


@dataclass(frozen=True)
class Standing:
    doc_id: str
    rank: int | None
    """In the published ranking."""
    fused_rank: int | None
    score: float | None
    rerank_score: float | None
    gap_above: float | None
    gap_below: float | None
    parts: list[ModelShare]
    reasons: list[str]


@dataclass(frozen=True)
class Explanation:
    query_id: str
    night: date
    release_id: str
    formula: str
    documents: list[Standing]


def explain(
    snapshot: Snapshot, release: Manifest, query_id: str, doc_id: str | None = None, top: int = 10
) -> Explanation:
    """The top of the published ranking, or one document, listed or not."""
    query = _Query(snapshot, release, query_id.strip())
    doc_ids = [doc_id.strip()] if doc_id else list(query.published)[:top]
    documents = [query.standing(doc) for doc in doc_ids]
    return Explanation(query.id, release.night, release.release_id, release.fusion.settings.formula, documents)


class _Query:
    def __init__(self, snapshot: Snapshot, release: Manifest, query_id: str) -> None:
        self.id, self._release = query_id, release
        query_lists = QueryLists.of_release(snapshot.store, release, [query_id])
        self._listed = {
            model: {doc: (rank, score) for doc, rank, score in zip(*list(row.values())[1:], strict=True)}
            for model, lists in query_lists.lists.items()
            for row in lists.to_pylist()
        }
        if not self._listed:
            raise UnknownQueryError(f"The query {query_id!r} is not in the night {release.night}.")
        everything = query_lists.fusion.model_copy(update={"top_k": MAX_RANK, "score_details": True})
        self._order = query_lists.rows(query_lists.votes, everything).to_pylist()
        self._fused = {row["doc_id"]: row for row in self._order}
        rows = rankings_of(snapshot, release).get([query_id]).get(query_id)
        self.published = {row["doc_id"]: row for row in (rows.to_pylist() if rows else [])}
        if any(self._fused.get(doc, {}).get("score") != row["score"] for doc, row in self.published.items()):
            raise NightfuseError(
                f"The lists of release {release.release_id} do not give the table's scores, so these were damaged, or "
                "changed by another writer. Run `nightfuse verify`."
            )

    def standing(self, doc: str) -> Standing:
        fused, stored = self._fused.get(doc), self.published.get(doc, {})
        parts = [self._part(model, doc, fused) for model in self._release.models]
        if fused is None:
            return Standing(doc, None, None, None, None, None, None, parts, self._why_no_candidate(parts))
        place, score = fused["rank"], fused["score"]
        above = self._order[place - 2] if place > 1 else None
        below = self._order[place] if place < len(self._order) else None
        reasons = [] if stored else [self._why_cut(fused)]
        for side, other in (("above", above), ("below", below)):
            if other and other["score"] == score:
                reasons.append(f"It ties with {other['doc_id']!r} just {side} it; the smaller id comes first.")
        if stored.get("rerank_score") is not None:
            moved = f"moving it from {place} to" if place != stored["rank"] else "and left it at"
            reasons.append(f"The reranker scored it {stored['rerank_score']:.4g}, {moved} {stored['rank']}.")
        return Standing(
            doc,
            stored.get("rank"),
            place,
            score,
            stored.get("rerank_score"),
            above["score"] - score if above else None,
            score - below["score"] if below else None,
            parts,
            reasons,
        )

    def _part(self, model: str, doc: str, fused: dict[str, Any] | None) -> ModelShare:
        member = self._release.models[model]
        rank, score = self._listed.get(model, {}).get(doc, (None, None))
        note = ""
        if member.lists is None and model not in self._listed:
            note = "absent that night"
        elif model not in self._listed:
            note = "has no list for this query"
        elif rank is None:
            note = "did not return it"
        elif not member.vote.weight:
            note = "has weight 0"
        elif member.vote.depth and rank > member.vote.depth:
            note = f"past its depth limit of {member.vote.depth}"
        details = fused["details"] if fused else []
        contribution = next((part["contribution"] for part in details if part["model"] == model), 0.0)
        return ModelShare(model, rank, score if score == score else None, member.vote.weight, contribution, note)

    def _why_no_candidate(self, parts: list[ModelShare]) -> list[str]:
        reasons = [
            f"{part.model} returned it at rank {part.rank}, but {_is(part.note)}." for part in parts if part.rank
        ]
        absent = [
            f"{name} was absent that night: {self._release.models[name].absent}" for name in self._release.missing
        ]
        return [*(reasons or ["No model returned it."]), *absent]

    def _why_cut(self, fused: dict[str, Any]) -> str:
        cut, place = self._release.fusion.top_k, fused["rank"]
        keep = self._release.rerank.keep if self._release.rerank else None
        if place <= cut and len(self.published) < min(cut, keep or cut, len(self._order)):
            return f"It was fused at {place}, but another writer has deleted rows of this query from the table."
        if place <= cut:
            return (
                f"It was fused at {place}, but is not among the {len(self.published)} that were kept after reranking."
            )
        last = self._order[cut - 1]
        short = last["score"] - fused["score"]
        by = (
            f"{short:.6g} short of {last['doc_id']!r}"
            if short
            else f"tied with {last['doc_id']!r}, whose id is smaller,"
        )
        return f"It fell below the cut: fused at {place}, and {by} in the last place, {cut}."


def _is(note: str) -> str:
    return f"that is {note}" if note.startswith("past") else note
