"""Put tonight's lists beside those of an earlier release, to see whether the same question gets the same documents.

Queries are matched by their question if both nights have questions, and otherwise by id. Documents are matched by id
here. After the fusion, `document_identity` can also match them by their text.

A list has *changed completely* if hardly any of its earlier top ten is among tonight's first thirty hits, and hardly
any of tonight's top ten was among the earlier first thirty. Ordinary changes satisfy at most one of these conditions.
New documents only push the earlier hits down, and deleted documents only let lower hits move up.

A list can also keep its documents and lose its order. Its *kept top* is the share of its five best hits that are still
the five best, once the documents that may be new or deleted are left out of both lists.
"""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.errors import DamagedError
from nightfuse.internal.audit import sampling
from nightfuse.internal.config.ranking import Fusion
from nightfuse.internal.store.manifest import Manifest
from nightfuse.internal.store.store import Store
from nightfuse.internal.texts.questions import QuestionIndex, ScopedQuestion, list_scoped_questions

log = logging.getLogger("nightfuse.audit")

BEST_HITS = 5
_MAX_QUERIES = 400
_TOP_HITS = 10
_COMPARED_HITS = 30
# A list with a lower similarity than this has changed completely. It keeps at most two of ten hits.
_MIN_SIMILARITY = 0.3
# With fewer hits than this, a few deleted documents could change a whole list.
_MIN_HITS = 3
# Fewer queries than this prove nothing. Long lists say more, so fewer of them are needed.
_MIN_QUERIES = 30
_MIN_QUERIES_WITH_LONG_LISTS = 20


class ListPair(NamedTuple):
    """The first hits of one model for one question, in an earlier release and tonight."""

    earlier: list[str]
    tonight: list[str]


class Stability(NamedTuple):
    """How much one model's lists have changed.

    Attributes:
        compared: The number of queries whose lists were compared.
        changed: The ids of those whose list has changed completely.
        mean_similarity: The mean share of a list's top ten that is also among the other night's first hits.
    """

    compared: int
    changed: list[str]
    mean_similarity: float

    @property
    def changed_share(self) -> float:
        """The share of the compared lists that have changed completely."""
        return len(self.changed) / self.compared


class KeptTop(NamedTuple):
    """How many of one model's best hits are still its best.

    Attributes:
        compared: The number of queries whose lists were compared.
        share: The mean of their kept tops.
        example: The id of the query with the lowest.
    """

    compared: int
    share: float
    example: str


@dataclass(frozen=True)
class Comparison:
    """A sample of tonight's lists, each paired with the same model's list for the same question in an earlier release.

    Attributes:
        release: The earlier release.
        pairs: The lists by model, and then by tonight's query id.
        is_distant: Whether the release is weeks old. Many documents may have come and gone since then, so only
            documents that occur on both nights count.
        old_documents: Those of tonight's documents that are known to have existed then, even if no earlier list in the
            sample has them.
    """

    release: Manifest
    pairs: dict[str, dict[str, ListPair]]
    is_distant: bool
    old_documents: frozenset[str] = frozenset()

    @cached_property
    def earlier_documents(self) -> set[str]:
        """The documents in any of the earlier lists."""
        return {doc for pairs in self.pairs.values() for pair in pairs.values() for doc in pair.earlier}

    @cached_property
    def tonights_documents(self) -> set[str]:
        """The documents in any of tonight's lists."""
        return {doc for pairs in self.pairs.values() for pair in pairs.values() for doc in pair.tonight}

    @cached_property
    def stability(self) -> dict[str, Stability]:
        """The stability of each model for which enough lists can be compared."""
        stability = {}
        for model, pairs in self.pairs.items():
            measured = {query_id: self._measure_similarity(pair) for query_id, pair in pairs.items()}
            similarities = {query_id: value for query_id, value in measured.items() if value is not None}
            if are_enough([pairs[query_id] for query_id in similarities]):
                changed = sorted(query_id for query_id, value in similarities.items() if value < _MIN_SIMILARITY)
                stability[model] = Stability(len(similarities), changed, fmean(similarities.values()))
        return stability

    @cached_property
    def kept_top(self) -> dict[str, KeptTop]:
        """The kept top of each model for which enough lists can be compared."""
        if self.is_distant:  # The order may rightly drift over weeks.
            return {}
        lasting = (self.earlier_documents | self.old_documents) & self.tonights_documents
        kept_top = {}
        for model, pairs in self.pairs.items():
            measured = {query_id: _measure_kept_top(pair, lasting) for query_id, pair in pairs.items()}
            shares = {query_id: share for query_id, share in measured.items() if share is not None}
            if are_enough([pairs[query_id] for query_id in shares]):
                kept_top[model] = KeptTop(
                    len(shares), fmean(shares.values()), min(sorted(shares), key=shares.__getitem__)
                )
        return kept_top

    def find_expected_documents(self, model: str) -> dict[str, str]:
        """Return the documents that a model should still return unless they were deleted, each with a query id.

        These are its earlier top hits for which a hit from three times as far down the list is still there tonight. New
        documents cannot have pushed them out, because that would have pushed out the lower hit first.
        """
        if model not in self.stability:
            return {}
        changed = set(self.stability[model].changed)
        expected = {}
        for query_id, pair in self.pairs[model].items():
            tonight = set(pair.tonight)
            kept_positions = [position for position, doc in enumerate(pair.earlier, 1) if doc in tonight]
            if query_id not in changed and len(kept_positions) >= _MIN_HITS:
                expected.update(dict.fromkeys(pair.earlier[: max(kept_positions) // 3], query_id))
        return expected

    def with_renamed_documents(
        self, earlier_names: Mapping[str, str], tonights_names: Mapping[str, str]
    ) -> "Comparison":
        """Return a copy in which documents are known by other names. A document without an entry keeps its id."""
        renamed: dict[str, dict[str, ListPair]] = {model: {} for model in self.pairs}
        for model, pairs in self.pairs.items():
            for query_id, pair in pairs.items():
                earlier = [earlier_names.get(doc, doc) for doc in pair.earlier]
                tonight = [tonights_names.get(doc, doc) for doc in pair.tonight]
                renamed[model][query_id] = ListPair(earlier, tonight)
        old_documents = frozenset(tonights_names.get(doc, doc) for doc in self.old_documents)
        return replace(self, pairs=renamed, old_documents=old_documents)

    def _measure_similarity(self, pair: ListPair) -> float | None:
        earlier_top = pair.earlier[:_TOP_HITS]
        tonights_top = pair.tonight[:_TOP_HITS]
        if self.is_distant:
            earlier_top = [doc for doc in earlier_top if doc in self.tonights_documents]
            tonights_top = [doc for doc in tonights_top if doc in self.earlier_documents]
        if min(len(earlier_top), len(tonights_top)) < _MIN_HITS:
            return None
        return max(_measure_share_in(earlier_top, pair.tonight), _measure_share_in(tonights_top, pair.earlier))


def are_enough(pairs: Collection[ListPair]) -> bool:
    """Return whether these lists are enough to judge a model by."""
    if len(pairs) >= _MIN_QUERIES:
        return True
    long_count = sum(len(pair.earlier) == len(pair.tonight) == _COMPARED_HITS for pair in pairs)
    return long_count >= _MIN_QUERIES_WITH_LONG_LISTS


def compare_with_release(
    store: Store,
    samples: Mapping[str, pa.RecordBatch],
    questions: QuestionIndex | None,
    release: Manifest,
    fusion: Fusion,
    is_distant: bool = False,
) -> Comparison:
    """Pair tonight's sampled lists with those of an earlier release. Damage to that release gives no pairs.

    Args:
        store: The store that has the release's lists.
        samples: Tonight's sample of each model's lists, from `sampling.sample_lists`.
        questions: Tonight's questions, if there are any.
        release: The earlier release.
        fusion: Tonight's fusion settings, which say whether chunks are merged into documents.
        is_distant: As in `Comparison`.
    """
    earlier_records = {name: record for name, record in release.input_lists.items() if name in samples}
    earlier_records = {name: record for name, record in earlier_records.items() if record.summary.rows_kept}
    pairs: dict[str, dict[str, ListPair]] = {}
    try:
        query_ids = sorted({query_id for sample in samples.values() for query_id in sample["query_id"].to_pylist()})
        if questions and release.questions:
            id_by_earlier_id = _match_questions(query_ids, questions, QuestionIndex.load(store, release.questions.file))
        else:
            id_by_earlier_id = {query_id: query_id for query_id in query_ids}
        if not (earlier_records and id_by_earlier_id):
            return Comparison(release, {}, is_distant)

        earlier_ids = sampling.choose_queries_to_look_up(list(id_by_earlier_id), earlier_records, _MAX_QUERIES)
        earlier_samples = sampling.look_up_lists(store, earlier_records, earlier_ids, fusion, with_scores=False)
        for model, earlier_sample in earlier_samples.items():
            earlier_lists = _read_first_hits(earlier_sample)
            earlier_hits = {id_by_earlier_id[earlier_id]: hits for earlier_id, hits in earlier_lists.items()}
            tonights_hits = _read_first_hits(_select_rows(samples[model], "query_id", earlier_hits))
            pairs[model] = {
                query_id: ListPair(earlier_hits[query_id], hits) for query_id, hits in tonights_hits.items()
            }
    except DamagedError as error:
        log.warning("the lists cannot be compared with those of %s: %s", release.night, error)
    return Comparison(release, pairs, is_distant)


def _match_questions(query_ids: list[str], questions: QuestionIndex, earlier: QuestionIndex) -> dict[str, str]:
    """Return tonight's query id by the id that the same question had earlier in its scope. New ones are left out."""
    question_by_id = list_scoped_questions(_select_rows(questions.rows, "query_id", query_ids))
    earlier_rows = _select_rows(earlier.rows, "question", (question for _, question in question_by_id.values()))
    earlier_ids_by_question = defaultdict[ScopedQuestion, list[str]](list)
    for earlier_id, question in list_scoped_questions(earlier_rows).items():
        earlier_ids_by_question[question].append(earlier_id)

    id_by_earlier_id: dict[str, str] = {}
    for query_id in query_ids:
        if query_id not in question_by_id:
            id_by_earlier_id.setdefault(query_id, query_id)
            continue
        earlier_ids = earlier_ids_by_question[question_by_id[query_id]]
        # Queries with the same words may rightly have different hits, as for two customers. Only the id matches those.
        if query_id in earlier_ids:
            id_by_earlier_id[query_id] = query_id
        elif len(earlier_ids) == 1:
            id_by_earlier_id.setdefault(earlier_ids[0], query_id)
    return id_by_earlier_id


def _select_rows(rows: pa.RecordBatch, column: str, values: Iterable[str]) -> pa.RecordBatch:
    return rows.filter(pc.is_in(rows[column], pa.array(list(values), pa.string())))


def _read_first_hits(lists: pa.RecordBatch) -> dict[str, list[str]]:
    if not len(lists):
        return {}
    first_hits = pc.list_slice(lists["doc_ids"], 0, _COMPARED_HITS)
    return dict(zip(lists["query_id"].to_pylist(), first_hits.to_pylist(), strict=True))


def _measure_kept_top(pair: ListPair, lasting_documents: Collection[str]) -> float | None:
    earlier = [doc for doc in pair.earlier if doc in lasting_documents]
    tonight = [doc for doc in pair.tonight if doc in lasting_documents]
    # The top of a short list is its first third, or else any order would keep most of it.
    top = min(BEST_HITS, len(earlier) // 3, len(tonight) // 3)
    return _measure_share_in(tonight[:top], earlier[:top]) if top else None


def _measure_share_in(documents: list[str], others: Collection[str]) -> float:
    return sum(map(set(others).__contains__, documents)) / len(documents)
