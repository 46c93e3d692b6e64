"""Turn the retrievers' lists for one question into the ranking that the table would have for the same lists."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from nightfuse.errors import NightfuseError
from nightfuse.internal.config.endpoints import Rerank
from nightfuse.internal.config.ranking import ScoreDirection, require_known_models
from nightfuse.internal.search.calls import Calls, LeftOutError
from nightfuse.internal.search.filters import take_best_hits
from nightfuse.internal.search.request import FILTER, NO_RETRIEVER, RERANKER, Retriever, SearchRequest
from nightfuse.internal.search.reranker import LiveReranker
from nightfuse.internal.search.retrievers import Retrieval, RetrievedList
from nightfuse.internal.search.rules import RankingRules
from nightfuse.internal.serving import live
from nightfuse.internal.serving.hit import Hit
from nightfuse.internal.serving.reranking import rerank_hits
from nightfuse.internal.store.manifest import RerankSummary
from nightfuse.internal.takedowns.block_filter import BlockFilter

log = logging.getLogger("nightfuse.search")

# Without a limit of their own, one late retriever would always leave the reranker no time.
_RETRIEVERS_SHARE_OF_TIME = 0.75


@dataclass
class LiveSearch:
    """One live search. Call `retrieve` unless the lists are at hand, and then `rank`.

    Attributes:
        request: The question and its options.
        rules: How the lists are fused.
        rerank: The release's record of its reranker, the config's settings if there is no release, or None.
        reranker: What calls the reranker.
        get_blocked: Returns the documents that are blocked at this moment.
        add_stored_texts: Returns hits with whatever text and metadata they lack and the release has.
        left_out: Why each part was left out so far.
    """

    request: SearchRequest
    rules: RankingRules
    rerank: RerankSummary | Rerank | None
    reranker: LiveReranker
    get_blocked: Callable[[], BlockFilter]
    add_stored_texts: Callable[[list[Hit]], list[Hit]] = list
    left_out: dict[str, str] = field(default_factory=dict)

    def retrieve(self, retrievers: Mapping[str, Retriever], running: Calls) -> dict[str, RetrievedList]:
        """Call the retrievers of the models that are fused, and return the lists that arrive in time."""
        fusion = self.rules.fusion
        retrieval = Retrieval(
            self.request,
            self.request.compute_deadline(_RETRIEVERS_SHARE_OF_TIME if self.rerank else 1),
            by_chunk=fusion.merge_chunks,
            needs_scores=fusion.method_info.needs_scores and not self.request.may_use_rrf,
        )
        lists, failures = retrieval.run(self._select_fused(retrievers, "retrievers"), self.rules.list_lengths, running)
        self.left_out |= failures
        return lists

    def parse(self, rankings: Mapping[str, Any]) -> dict[str, RetrievedList]:
        """Read lists that the caller has retrieved, or raise a NightfuseError if one is malformed."""
        fused = self._select_fused(rankings, "rankings")
        return {model: RetrievedList.parse(model, fused[model], self.rules.fusion.merge_chunks) for model in fused}

    def rank(self, lists: Mapping[str, RetrievedList]) -> list[Hit]:
        """Fuse, rerank and filter the lists, and return the best hits with their texts."""
        for model in self.rules.list_lengths:
            if model not in lists:
                self.left_out.setdefault(model, NO_RETRIEVER)
        lists = dict(lists)
        for model in self.rules.models_with_whole_ids & lists.keys():
            lists[model] = lists[model].with_whole_ids()
        hits = self._fuse(lists)
        if self.rerank:
            hits = self._rerank(self.rerank, hits, lists)

        blocked = self.get_blocked()
        hits = [hit for hit in hits if blocked.allows_hit(hit.doc_id, hit.chunk_id)]
        where = self.request.where
        hits = self._add_texts(hits if where else hits[: self.request.k], lists)
        best = take_best_hits(hits, self.request.k, where)
        if where and not all(map(where.can_decide, hits)):
            self.left_out[FILTER] = "dropped hits whose metadata is not known"
        return best

    def _select_fused(self, by_model: Mapping[str, Any], argument: str) -> dict[str, Any]:
        require_known_models(by_model, self.rules.weightings, argument)
        fused = {model: value for model, value in by_model.items() if self.rules.weightings[model].weight}
        if not fused:
            raise NightfuseError(f"{argument}: give at least one model whose weight is above 0.")
        return fused

    def _fuse(self, lists: Mapping[str, RetrievedList]) -> list[Hit]:
        fusion = self.rules.fusion
        lacks_scores = not all(retrieved.has_all_scores for retrieved in lists.values())
        if fusion.method_info.needs_scores and lacks_scores and self.request.may_use_rrf:
            log.warning("A live hit has no score, so the lists are fused by RRF.")
            self.rules = replace(self.rules, fusion=fusion.with_changes({"method": "rrf"}))

        rankings: dict[str, Any] = {
            model: retrieved.pairs if retrieved.is_ordered else dict(retrieved.pairs)
            for model, retrieved in lists.items()
        }
        directions = live.choose_score_directions(rankings, self.rules.score_directions)
        for model, dump in self.rules.dumps.items():
            retrieved = lists.get(model)
            # A dump that has only scores breaks its ties by id, and so does a dict of scores.
            if retrieved and dump.order == "score" and retrieved.is_ordered and retrieved.has_all_scores:
                direction = _find_sort_direction(retrieved) or self.rules.score_directions[model]
                directions[model] = direction
                rankings[model] = dict(reversed(retrieved.pairs))  # A repeated document keeps its first score.
        return live.fuse_rankings(rankings, self.rules.weightings, self.rules.fusion, directions, self.rules.blocked)

    def _rerank(self, rerank: RerankSummary | Rerank, hits: list[Hit], lists: Mapping[str, RetrievedList]) -> list[Hit]:
        """Return the hits in their final order. If the reranker cannot score them, they keep the fused one."""
        settings = rerank if isinstance(rerank, Rerank) else self.reranker.find_settings(rerank)
        try:
            if settings is None:
                raise LeftOutError("needs the config's `rerank` section, so open the reader with `Project.reader`")
            texts = self._read_candidate_texts(settings, self._add_texts(hits[: settings.top_n], lists))
            scores = self.reranker.score(settings, self.request.question, texts, self.request.compute_deadline())
        except LeftOutError as error:
            log.warning("The reranker %s. The hits keep their fused order.", error)
            self.left_out[RERANKER] = str(error)
            return [replace(hit, fused_score=hit.score) for hit in hits[: rerank.keep]]
        return rerank_hits(hits, scores, settings, self.rules.fusion)

    def _read_candidate_texts(self, settings: Rerank, candidates: list[Hit]) -> list[str | None]:
        """Return the texts to score. A blocked text is None if it is gone, or if it could leave this process."""
        blocked = self.get_blocked()
        texts = []
        for hit in candidates:
            if not blocked.allows_hit(hit.doc_id, hit.chunk_id):
                texts.append(None if settings.endpoint or settings.custom else hit.text)
            elif hit.text is None:
                raise LeftOutError("lacks the text of a hit, which the retrievers should return")
            else:
                texts.append(hit.text)
        return texts

    def _add_texts(self, hits: list[Hit], lists: Mapping[str, RetrievedList]) -> list[Hit]:
        """Fill in each hit's text and metadata. The first retriever that has a value wins, and then the release."""
        last_first = list(lists.values())[::-1]
        given = []
        for hit in hits:
            text = None
            metadata: dict[str, Any] = {}
            for retrieved in last_first:
                text = retrieved.texts.get(hit.passage_id, text)
                metadata.update(retrieved.metadata.get(hit.passage_id, {}))
            given.append(replace(hit, text=text, metadata=metadata))
        return self.add_stored_texts(given)


def _find_sort_direction(retrieved: RetrievedList) -> ScoreDirection | None:
    """Return the direction that a list's scores show by being sorted, or None if they are unsorted or all equal."""
    scores = [score for _, score in retrieved.pairs if score is not None]
    if len(set(scores)) < 2:
        return None
    if scores == sorted(scores, reverse=True):
        return "similarity"
    return "distance" if scores == sorted(scores) else None
