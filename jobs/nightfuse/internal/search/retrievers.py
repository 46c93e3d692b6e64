"""Call the user's retrievers concurrently, and check what they return."""

import asyncio
import inspect
import logging
import time
from collections.abc import Awaitable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from math import isfinite
from typing import Any

from nightfuse.errors import DumpError, NightfuseError, TransientError
from nightfuse.internal.search import calls
from nightfuse.internal.search.calls import Calls, LeftOutError
from nightfuse.internal.search.request import Retriever, SearchRequest
from nightfuse.internal.serving import live
from nightfuse.internal.serving.hit import Hit
from nightfuse.internal.serving.whole_ids import make_id_whole

log = logging.getLogger("nightfuse.search")


class RetrieverSetupError(NightfuseError):
    """A retriever can never answer this kind of search, so the search fails instead of going on without it."""


@dataclass(frozen=True)
class RetrievedList:
    """One model's hits for a live question.

    Attributes:
        pairs: The id and the score of each hit. The score is None if the retriever gave none.
        is_ordered: Whether the pairs are best first. They are not if the retriever returned a dict of scores.
        texts: The texts that came with the hits, by id.
        metadata: The metadata that came with the hits, by id.
    """

    pairs: list[tuple[str, float | None]]
    is_ordered: bool
    texts: dict[str, str]
    metadata: dict[str, Mapping[str, Any]]

    @classmethod
    def parse(cls, model: str, ranking: Any, by_chunk: bool) -> "RetrievedList":
        """Read anything that `nightfuse.fuse` takes as one query's list, or raise a DumpError."""
        if isinstance(ranking, Iterable) and iter(ranking) is ranking:  # A generator can be read only once.
            ranking = list(ranking)
        pairs = [(str(doc_id).strip(), score) for doc_id, score in live.to_id_score_pairs(model, ranking, by_chunk)]
        texts: dict[str, str] = {}
        metadata: dict[str, Mapping[str, Any]] = {}
        for (doc_id, _), item in zip(pairs, ranking, strict=True):
            text, fields = _read_text_and_metadata(item)
            if not isinstance(text, str | None) or not isinstance(fields, Mapping | None):
                raise DumpError(f"{model}: a hit's `text` must be a string, and its `metadata` a dict.")
            if text is not None:
                texts.setdefault(doc_id, text)
            if fields:
                metadata.setdefault(doc_id, fields)
        return cls(pairs, not isinstance(ranking, Mapping), texts, metadata)

    def with_whole_ids(self) -> "RetrievedList":
        """Return the list with ids such as "70.0" read as "70"."""
        return RetrievedList(
            [(make_id_whole(doc_id), score) for doc_id, score in self.pairs],
            self.is_ordered,
            {make_id_whole(doc_id): text for doc_id, text in self.texts.items()},
            {make_id_whole(doc_id): fields for doc_id, fields in self.metadata.items()},
        )

    @property
    def has_all_scores(self) -> bool:
        """Whether every hit has a finite score."""
        return all(score is not None and isfinite(score) for _, score in self.pairs)


def _read_text_and_metadata(item: Any) -> tuple[Any, Any]:
    if isinstance(item, Hit):
        return item.text, item.metadata
    if isinstance(item, Mapping):
        return item.get("text"), item.get("metadata")
    return None, None


@dataclass(frozen=True)
class Retrieval:
    """The calls of the retrievers for one question.

    Attributes:
        request: The search.
        deadline: When to stop waiting, as a value of `time.monotonic()`.
        by_chunk: Whether a hit's `chunk_id` takes the place of its `doc_id`.
        needs_scores: Whether a list is useless unless all its hits have scores.
    """

    request: SearchRequest
    deadline: float | None
    by_chunk: bool
    needs_scores: bool

    def run(
        self, retrievers: Mapping[str, Retriever], list_lengths: Mapping[str, int], running: Calls
    ) -> tuple[dict[str, RetrievedList], dict[str, str]]:
        """Return the lists of the retrievers that succeed in time, and why each of the others is left out.

        Raises:
            RetrieverSetupError: A retriever does not take the search's arguments.
            TransientError: Every retriever has failed or is late.
        """
        for model, retriever in retrievers.items():
            self._require_signature(model, retriever)
        started = {
            model: running.start(model, partial(self._retrieve, model, retriever, list_lengths[model]))
            for model, retriever in retrievers.items()
        }
        lists = {}
        left_out = {}
        setup_error = None
        for model, call in started.items():
            try:
                lists[model] = running.finish(model, call, self.deadline)
            except RetrieverSetupError as error:
                setup_error = error  # The other calls still have to be counted if they are overdue.
            except (Exception, SystemExit, asyncio.CancelledError) as error:
                left_out[model] = calls.describe_failure(error)
                log.warning("The retriever %s %s%s.", model, left_out[model], calls.describe_origin(error))
        if setup_error:
            raise setup_error
        if not lists:
            reasons = "; ".join(f"{model} {reason}" for model, reason in left_out.items())
            raise RetrieversFailedError(f"Every live retriever failed: {reasons}.")
        return lists, left_out

    @property
    def _keywords(self) -> dict[str, str]:
        return {"scope": self.request.scope} if self.request.scope else {}

    def _require_signature(self, model: str, retriever: Retriever) -> None:
        try:
            inspect.signature(retriever).bind(self.request.question, 1, **self._keywords)
        except TypeError:
            raise self._build_signature_error(model) from None
        except ValueError:  # A compiled function may have no signature.
            return

    def _build_signature_error(self, model: str) -> RetrieverSetupError:
        if self.request.scope:
            return RetrieverSetupError(
                f"The retriever {model} cannot take a `scope`, and without one it could return another tenant's "
                "documents. It must be a function (question, k, scope)."
            )
        return RetrieverSetupError(
            f"The retriever {model} cannot be called as (question, k). If it needs a `scope`, give the search one."
        )

    def _retrieve(self, model: str, retriever: Retriever, k: int) -> RetrievedList:
        try:
            ranking = retriever(self.request.question, k, **self._keywords)
            if inspect.isawaitable(ranking):
                ranking = self._await(ranking)
            retrieved = RetrievedList.parse(model, ranking, self.by_chunk)
        except TypeError as error:
            # A wrapper that takes any keyword hides the signature of the function behind it.
            if "'scope'" in str(error):
                raise self._build_signature_error(model) from None
            raise
        except DumpError:  # Its message may quote a document.
            raise LeftOutError("did not return a list of ids, of (id, score) pairs or of dicts with `doc_id`") from None
        if (self.needs_scores or not retrieved.is_ordered) and not retrieved.has_all_scores:
            raise LeftOutError("returned a hit without a finite score, which the fusion needs")
        return retrieved

    def _await(self, awaitable: Awaitable[Any]) -> Any:
        """Run an async retriever, on the caller's event loop if there is one, and cancel it at the deadline."""

        async def wait() -> Any:
            return await asyncio.wait_for(awaitable, calls.compute_seconds_left(self.deadline))

        try:
            if self.request.loop:
                return asyncio.run_coroutine_threadsafe(wait(), self.request.loop).result()
            return asyncio.run(wait())
        except TimeoutError:
            if self.deadline is not None and time.monotonic() >= self.deadline:
                raise LeftOutError(calls.LATE) from None
            raise


class RetrieversFailedError(TransientError):
    """Every retriever has failed or is late. The message is safe to show to a client."""
