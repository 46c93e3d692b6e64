"""Answer lookups from one release, leaving out blocked documents.

A release is one version of a night's rankings, and a document is *blocked* if a takedown has put it on the block list.

Every lookup of the reader, the HTTP server and the LangChain retriever passes through `ServedRelease`, and takes only
some tens of microseconds. Measure before adding work to that path.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from functools import wraps
from itertools import chain
from numbers import Integral
from typing import Any, ParamSpec, Protocol, TypeVar

import pyarrow as pa
from pydantic_core import from_json

from nightfuse.errors import DamagedError, NightfuseError, TransientError, UnknownQueryError
from nightfuse.internal.config.base import MAX_RANK
from nightfuse.internal.config.ranking import require_known_models
from nightfuse.internal.release.text_reader import ReleaseTexts
from nightfuse.internal.serving.hit import Hit, hits_from_rows
from nightfuse.internal.store.manifest import Manifest
from nightfuse.internal.store.records import Record, now
from nightfuse.internal.takedowns.block_list import BlockList
from nightfuse.internal.texts.scopes import parse_scope
from nightfuse.internal.texts.stored_texts import split_entry

P = ParamSpec("P")
T = TypeVar("T")

# `Integral` admits NumPy's integers. `int` comes first because it is much quicker to test.
_INTEGER_TYPES = (int, Integral)


def translate_storage_errors(function: Callable[P, T]) -> Callable[P, T]:
    """Decorate a function that reads stored files, so that a failed read raises a `NightfuseError`."""

    @wraps(function)
    def wrapper(*arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            return function(*arguments, **keywords)
        except DamagedError as error:
            # A file that vacuum has removed looks the same as one that was lost.
            advice = " If a program has kept this release open since it was superseded, it should call refresh()."
            raise DamagedError(*error.args, advice) from None
        except (OSError, pa.ArrowException) as error:
            raise TransientError(f"The store cannot be read just now: {error}") from error

    return wrapper


def require_hit_count(k: int) -> None:
    """Raise a NightfuseError unless a caller's `k` is valid."""
    if not isinstance(k, _INTEGER_TYPES) or k < 1:
        raise NightfuseError("`k` must be an integer of at least 1.")


class ServedState(Record):
    """Everything that determines a reader's answers. A local copy saves it beside its files.

    Attributes:
        manifest: The release's manifest.
        published_at: When the release was first published.
        blocks: The block list to apply.
        table_version: The version of the Delta table to read, if another writer has changed the night's rows. It is
            None if the rows are read from the release's own files.
    """

    manifest: Manifest
    published_at: datetime
    blocks: BlockList
    table_version: int | None

    def has_same_rows_as(self, other: "ServedState") -> bool:
        """Return whether both states are served from the same rows, whatever their block lists are."""
        return self.manifest == other.manifest and self.table_version == other.table_version


class Rankings(Protocol):
    """A source of one release's rows, which may still include blocked documents."""

    def get(self, query_ids: Iterable[str]) -> dict[str, pa.RecordBatch]:
        """Return each query's rows in order of rank. A query that has no rows is left out."""
        ...


class ServedRelease:
    """One release together with one block list.

    An instance never changes, so all its answers agree with each other. `nightfuse.Reader` describes the arguments,
    results and errors of the lookups in full.

    Args:
        state: The release and the block list.
        rankings: The release's rows.
        find_known_queries: A function that is given the ids of queries without rows, and returns those that were in the
            night's dumps (the models' files of hits). This tells a query that has no hits from an unknown one.
        texts: The release's questions and passages.

    Attributes:
        manifest: The release's manifest.
        metadata: The `night`, `release_id` and `degraded` that HTTP replies and LangChain documents carry.
        missing_models: The optional models that were left out of the release.
        has_corpus: Whether hits can be given their texts.
        metadata_fields: The fields of metadata that come with those texts.
    """

    def __init__(
        self,
        state: ServedState,
        rankings: Rankings,
        find_known_queries: Callable[[set[str]], set[str]],
        texts: ReleaseTexts,
    ) -> None:
        manifest = state.manifest
        self.state = state
        self.manifest = manifest
        self.metadata = {"night": str(manifest.night), "release_id": manifest.release_id, "degraded": manifest.degraded}
        self.missing_models = manifest.missing_models
        self.has_corpus = texts.has_corpus
        self.metadata_fields = texts.metadata_fields
        self._rankings = rankings
        self._find_known_queries = find_known_queries
        self._texts = texts
        self._blocked = state.blocks.filter_for(manifest)
        self._with_other_blocks: ServedRelease | None = None

    @property
    def age(self) -> timedelta:
        """The time since the release was first published."""
        return now() - self.state.published_at

    @property
    @translate_storage_errors
    def has_scopes(self) -> bool:
        """Whether any of the release's questions has a scope."""
        return bool(self._texts.questions and self._texts.questions.has_scopes)

    def with_block_list(self, blocks: BlockList) -> "ServedRelease":
        """Return the same release with this block list. The last result is cached, because every lookup calls this."""
        if blocks.commit_id == self.state.blocks.commit_id:
            return self
        other = self._with_other_blocks
        if other is None or other.state.blocks.commit_id != blocks.commit_id:
            state = self.state.model_copy(update={"blocks": blocks})
            other = ServedRelease(state, self._rankings, self._find_known_queries, self._texts)
            self._with_other_blocks = other
        return other

    @translate_storage_errors
    def top_k(self, query_id: str | int, k: int, texts: bool, scope: str | int | None = None) -> list[Hit]:
        """Return one query's best hits, or raise an `UnknownQueryError` if no model had the query."""
        query_ids = [query_id] if scope is None else self._select_in_scope([query_id], scope)
        hits = self._look_up(query_ids, k, texts).get(query_id)
        if hits is None:
            raise UnknownQueryError(f"The query {query_id!r} is not in {self._describe_place(scope)}.")
        return hits

    @translate_storage_errors
    def top_k_many(
        self, query_ids: Iterable[Any], k: int, texts: bool, scope: str | int | None = None
    ) -> dict[Any, list[Hit]]:
        """Return each query's best hits under its id as it was given. Unknown queries are left out."""
        if isinstance(query_ids, str):
            raise NightfuseError("`query_ids` must be a list of ids, not one string. For a single query, call `top_k`.")
        return self._look_up(query_ids if scope is None else self._select_in_scope(query_ids, scope), k, texts)

    @translate_storage_errors
    def query_id_of(self, question: str, scope: str | int | None = None) -> str:
        """Return the id of the query that has this question and this scope, or raise an `UnknownQueryError`."""
        scope = parse_scope(scope)
        questions = self._texts.questions
        if questions is None:
            raise UnknownQueryError("This release has no questions. Ask by query id, or set `texts.queries`.")
        query_id = (
            questions.find_query_id(question, self._read_passage_ids, scope) if isinstance(question, str) else None
        )
        if query_id is None:
            raise UnknownQueryError(f"The question {question!r} is not in {self._describe_place(scope)}.")
        return query_id

    @translate_storage_errors
    def add_texts(self, hits: list[Hit]) -> list[Hit]:
        """Fill in the texts and the metadata that a live search's hits lack. Complete hits need no read."""
        fields = set(self.metadata_fields)
        wanted_ids = {hit.passage_id for hit in hits if hit.text is None or not fields <= hit.metadata.keys()}
        entry_by_id = self._texts.passages.read_entries(wanted_ids) if wanted_ids else {}
        completed = []
        for hit in hits:
            stored = replace(hit, metadata={})
            _fill_in_entry(stored, entry_by_id.get(hit.passage_id))
            text = stored.text if hit.text is None else hit.text
            completed.append(replace(hit, text=text, metadata=stored.metadata | hit.metadata))
        return completed

    @translate_storage_errors
    def fuse(self, rankings: Mapping[str, Any], k: int) -> list[Hit]:
        """Fuse one live query's lists, given by model name, with this release's weights, settings and blocks."""
        # A process that only looks up rankings should not pay for importing the fusion code.
        from nightfuse.internal.serving import live, whole_ids

        manifest = self.manifest
        require_known_models(rankings, manifest.models, "rankings")
        settings = manifest.fusion.settings.with_changes({"top_k": k})
        nightly_directions = {
            model: lists_record.summary.scores for model, lists_record in manifest.input_lists.items()
        }
        rankings = dict(rankings)
        for model, lists_record in manifest.input_lists.items():
            if model in rankings and lists_record.read_options.float_ids == "whole":
                rankings[model] = whole_ids.make_ranking_whole(model, rankings[model], settings.merge_chunks)
        directions = live.choose_score_directions(rankings, nightly_directions)
        return live.fuse_rankings(rankings, manifest.weightings, settings, directions, self._blocked)

    def _select_in_scope(self, query_ids: Iterable[Any], scope: str | int) -> list[Any]:
        """Return the ids of the queries that have this scope."""
        wanted_scope = parse_scope(scope)
        scope_by_id = self._texts.questions.scope_by_id if self._texts.questions else {}
        return [query_id for query_id in query_ids if scope_by_id.get(str(query_id).strip()) == wanted_scope]

    def _describe_place(self, scope: str | int | None) -> str:
        """Say where a lookup has found nothing. The words must not reveal whether another scope has the query."""
        night = f"the night {self.manifest.night}"
        return night if scope is None else f"the scope {str(scope)!r} of {night}"

    def _read_passage_ids(self, query_id: str) -> list[str] | None:
        hits = self._look_up([query_id], MAX_RANK, with_texts=False).get(query_id)
        return None if hits is None else [hit.passage_id for hit in hits]

    def _look_up(self, query_ids: Iterable[Any], k: int, with_texts: bool) -> dict[Any, list[Hit]]:
        """Return the best hits of each known query, under its id as it was given."""
        require_hit_count(k)
        # The table stores ids as text, without spaces around them.
        stored_ids = {query_id: str(query_id).strip() for query_id in query_ids}
        try:
            rows_by_id = self._rankings.get(stored_ids.values())
        except UnicodeError:
            raise NightfuseError("A query id is not valid Unicode.") from None
        known_without_rows: set[str] = set()
        if len(rows_by_id) < len(stored_ids):
            known_without_rows = self._find_known_queries(set(stored_ids.values()) - rows_by_id.keys())

        hits_by_query = {}
        for query_id, stored_id in stored_ids.items():
            if stored_id in rows_by_id:
                hits_by_query[query_id] = self._take_best_hits(rows_by_id[stored_id], k)
            elif stored_id in known_without_rows:
                hits_by_query[query_id] = []
        return self._add_texts(hits_by_query) if with_texts else hits_by_query

    def _take_best_hits(self, ranking: pa.RecordBatch, k: int) -> list[Hit]:
        """Return the first `k` hits of a ranking that are not blocked."""
        hits = hits_from_rows(ranking.slice(0, min(k, len(ranking))))  # This is quicker than `[:k]`.
        blocked = self._blocked
        if blocked:
            # For a few hits, testing each id in Python is much quicker than Arrow's kernels, and usually finds nothing.
            for hit in hits:
                if not blocked.allows_hit(hit.doc_id, hit.chunk_id):
                    return hits_from_rows(blocked.remove_blocked(ranking)[:k])
        return hits

    def _add_texts(self, hits_by_query: dict[Any, list[Hit]]) -> dict[Any, list[Hit]]:
        """Fill in the hits' texts and metadata, which are read in one go for all queries."""
        hits = list(chain.from_iterable(hits_by_query.values()))
        passage_ids = [hit.passage_id for hit in hits]
        entry_by_id = self._texts.passages.read_entries(passage_ids)
        for hit, passage_id in zip(hits, passage_ids, strict=True):
            _fill_in_entry(hit, entry_by_id.get(passage_id))
        return hits_by_query


def _fill_in_entry(hit: Hit, entry: bytes | None) -> None:
    """Give a hit that no caller has seen yet the text and the metadata of its stored entry, if it has one."""
    if entry is None:
        return
    text, metadata = split_entry(entry)
    # A hit is frozen, but copying ten of them takes longer than looking up their ranking.
    object.__setattr__(hit, "text", text)
    if metadata:
        object.__setattr__(hit, "metadata", from_json(metadata))
