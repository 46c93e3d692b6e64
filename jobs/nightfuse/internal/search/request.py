"""What a search is asked, and what it answers."""

import time
from asyncio import AbstractEventLoop
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import date
from numbers import Real
from typing import Any, Literal

from nightfuse.errors import NightfuseError
from nightfuse.internal.search.filters import MetadataFilter
from nightfuse.internal.serving.hit import Hit
from nightfuse.internal.serving.served_release import require_hit_count

Retriever = Callable[..., Any]
"""A function `(question, k)` that returns one model's hits. It also takes the keyword `scope` if questions have one."""

DEFAULT_TIMEOUT = 10.0
RERANKER = "the reranker"
"""The reranker's key in `left_out`. A model's name cannot have a space, so the two never clash."""
FILTER = "the filter"
NO_RETRIEVER = "has no retriever"


@dataclass(slots=True)
class SearchRequest:
    """One search. `Reader.search` describes the first five attributes.

    Attributes:
        by_id: Whether the table is asked for the query with the id `question`.
        needs_texts: Whether to search live if one of the table's hits has no text.
        may_use_rrf: Whether lists without scores are fused by RRF when the release's method needs scores.
        loop: The event loop on which to run the retrievers that are coroutine functions.
        started_at: The value of `time.monotonic()` from which the timeout counts.
    """

    question: str
    k: int
    scope: str | None = None
    where: MetadataFilter | None = None
    timeout: float | None = DEFAULT_TIMEOUT
    by_id: bool = False
    needs_texts: bool = False
    may_use_rrf: bool = False
    loop: AbstractEventLoop | None = None
    started_at: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        if not isinstance(self.question, str) or not self.question.strip():
            raise NightfuseError("The question is empty, or is not a string.")
        require_hit_count(self.k)
        if self.timeout is not None and not (isinstance(self.timeout, (float, Real)) and 0 < self.timeout <= 86_400):
            raise NightfuseError("`timeout` must be above 0 and at most 86,400 seconds, or None for no deadline.")

    def compute_deadline(self, share: float = 1) -> float | None:
        """Return when this share of the timeout will have passed, or None if there is no timeout."""
        return None if self.timeout is None else self.started_at + share * self.timeout


@dataclass(frozen=True, slots=True)
class SearchResult:
    """The answer to one question.

    Attributes:
        hits: The hits, best first, each with its `text` and `metadata` if those are known.
        source: `"table"` if the table had the question, and `"live"` if the retrievers answered it.
        release_id: The release whose rows were read, or whose settings the live search used.
        night: The night of that release.
        method: The fusion method, such as `"rrf"`.
        left_out: Why each model, `"the reranker"` or `"the filter"` could not do all of its part, such as
            `{"e5": "was late"}`. It never holds the text of an exception.
    """

    hits: list[Hit]
    source: Literal["table", "live"]
    release_id: str
    night: date
    method: str
    left_out: Mapping[str, str] = field(default_factory=dict)

    @property
    def degraded(self) -> bool:
        """Whether anything was left out, so that the hits may be worse than usual."""
        return bool(self.left_out)
