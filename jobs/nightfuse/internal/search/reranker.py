"""Score a live question's candidates with the release's reranker, within a deadline.

The scores are not cached. A live question is personal data, and an erasure could not find its scores again.
"""

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import count
from math import nan
from threading import Lock
from typing import Any

from nightfuse.errors import NightfuseError, TransientError
from nightfuse.internal.config.endpoints import Rerank
from nightfuse.internal.rerank import scoring
from nightfuse.internal.rerank.scoring import Pair, Scorer
from nightfuse.internal.search import calls
from nightfuse.internal.search.calls import Calls, LeftOutError
from nightfuse.internal.search.request import RERANKER
from nightfuse.internal.store.manifest import RerankSummary

log = logging.getLogger("nightfuse.search")


class LiveReranker:
    """Calls the reranker of whichever release is served. Threads may share it.

    Attributes:
        configured: The config's `rerank` section, if the caller has a config.
    """

    def __init__(self, configured: Rerank | None = None) -> None:
        self.configured = configured
        self._calls = Calls()
        # A model or a user's class is slow to load and may not be thread-safe, so one instance takes turns.
        self._local_lock = Lock()
        self._local: tuple[Rerank, Scorer] | None = None
        self._open_local = ExitStack()

    def find_settings(self, summary: RerankSummary) -> Rerank | None:
        """Return the settings of a release's reranker, or None if they have to come from a config that lacks them.

        The store never decides which code is imported or where a key is sent, since others may be able to write to it.
        """
        recorded = summary.model_dump(include={"top_n", "weight", "keep"})
        configured = self.configured
        if configured and (configured.method, configured.model_name) == (summary.method, summary.model):
            return configured.model_copy(update=recorded)
        try:
            named = {"method": summary.method, "model": summary.model, "endpoint": summary.keyless_endpoint}
            return Rerank.parse(recorded | named, "rerank")
        except NightfuseError:
            return None

    def score(
        self, settings: Rerank, question: str, texts: Sequence[str | None], deadline: float | None
    ) -> list[float]:
        """Return the score of each text, which is NaN for a text that is None.

        Raises:
            LeftOutError: The reranker has failed or is late.
        """
        pairs = [(question, text) for text in dict.fromkeys(texts) if text is not None]
        call = self._calls.start(RERANKER, partial(self._score_pairs, settings, pairs, deadline))
        try:
            score_by_text = self._calls.finish(RERANKER, call, deadline)
        except LeftOutError:
            raise
        except NightfuseError as error:
            # These messages never hold a key, but they name the endpoint, which a client should not learn.
            log.warning("%s", str(error).replace(question, "[the question]"))
            raise LeftOutError("failed") from None
        except Exception as error:
            raise LeftOutError(calls.describe_failure(error)) from None
        return [nan if text is None else score_by_text[text] for text in texts]

    def _score_pairs(self, settings: Rerank, pairs: list[Pair], deadline: float | None) -> Mapping[str, Any]:
        opened = _open_remote(settings, deadline) if settings.endpoint else self._take_local(settings, deadline)
        with opened as scorer:
            results = scorer(pairs) if pairs else []
        for result in results:
            if isinstance(result, str):
                raise TransientError(result)
        return {text: result for (_, text), result in zip(pairs, results, strict=True)}

    @contextmanager
    def _take_local(self, settings: Rerank, deadline: float | None) -> Iterator[Scorer]:
        seconds_left = calls.compute_seconds_left(deadline)
        if not self._local_lock.acquire(timeout=-1 if seconds_left is None else seconds_left):
            raise LeftOutError(calls.LATE)
        try:
            if self._local is None or self._local[0] != settings:
                self._local = None
                self._open_local.close()
                self._local = (settings, self._open_local.enter_context(scoring.open_scorer(settings)))
            yield self._local[1]
        finally:
            self._local_lock.release()


@contextmanager
def _open_remote(settings: Rerank, deadline: float | None) -> Iterator[Scorer]:
    """Open an endpoint for one question. It sends nothing after the deadline, and at most `max_requests` requests."""
    request_numbers = count(1)

    def allow_request() -> None:
        if deadline is not None and time.monotonic() >= deadline:
            raise LeftOutError(calls.LATE)
        if next(request_numbers) > settings.max_requests:
            raise LeftOutError("would take more requests than `rerank.max_requests` allows")

    seconds_left = calls.compute_seconds_left(deadline)
    if seconds_left:
        settings = settings.model_copy(update={"timeout_seconds": min(settings.timeout_seconds, seconds_left)})
    with scoring.open_scorer(settings, allow_request) as scorer:
        yield scorer
