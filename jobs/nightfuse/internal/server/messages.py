"""The HTTP server's requests, their limits, and its replies.

The pydantic models' docstrings and the fields' descriptions are published as the HTTP reference, so they are written
for the author of a client. The request models validate what arrives. The reply models only describe what is sent,
because `app` builds the replies as plain dicts, which is faster.
"""

import json
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Annotated, Any, Literal, Self
from urllib.parse import parse_qsl

from pydantic import BaseModel, BeforeValidator, Field, ValidatorFunctionWrapHandler, WrapValidator, model_validator
from pydantic_core import from_json

from nightfuse.errors import NightfuseError
from nightfuse.internal.config.base import Settings

# These limits keep a single request from taking much of the server's time or memory.
MAX_K = 1000
MAX_QUERIES = 1000
MAX_HITS = 50_000
MAX_BODY_BYTES = 1 << 20


def _convert_integer_id(value: Any) -> Any:
    """Turn an integer into text. A float is left to be refused, because `7.0` would not match the id `7`."""
    return str(value) if type(value) is int else value


Id = Annotated[str, BeforeValidator(_convert_integer_id), Field(strict=True)]
HitCount = Annotated[int, Field(ge=1, le=MAX_K, description="The greatest number of hits to return for a query.")]
WithTexts = Annotated[
    bool, Field(description="Whether to include each hit's `text` and any `metadata`. This needs a corpus.")
]
Scope = Annotated[
    Annotated[Id, Field(min_length=1)] | None,
    Field(
        description="The scope to look in, such as a tenant. Only queries with this scope are then found. "
        "Without it, a question is found only if it has no scope, and an id is found in any scope."
    ),
]


class BodyTooLargeError(NightfuseError):
    """A request's body is larger than `MAX_BODY_BYTES`."""


async def receive_body(stream: AsyncIterator[bytes]) -> bytes:
    """Return a request's body, or raise a `BodyTooLargeError` without reading the rest of it."""
    body = bytearray()
    async for part in stream:
        body += part
        if len(body) > MAX_BODY_BYTES:
            raise BodyTooLargeError(f"The body is larger than the limit of {MAX_BODY_BYTES:,} bytes.")
    return bytes(body)


# Requests. Their lists use `fail_fast`, so that a long list of invalid items gives one error and not thousands.


class _Request(Settings):
    """The base class of requests, which parses them and describes them for OpenAPI."""

    @classmethod
    def parse_query_string(cls, query_string: bytes) -> Self:
        """Parse the part of a URL after the `?`, and raise a `NightfuseError` if it is invalid."""
        try:
            pairs = parse_qsl(query_string.decode(), keep_blank_values=True, errors="strict")
        except UnicodeError:
            raise NightfuseError("The query string is not valid UTF-8.") from None
        parameters = dict(pairs)
        if len(parameters) < len(pairs):
            raise NightfuseError("A parameter is given twice. To look up several queries, use POST.")
        return cls.parse(parameters, "The query string")

    @classmethod
    def parse_body(cls, body: bytes) -> Self:
        """Parse a JSON body, and raise a `NightfuseError` if it is invalid. A large one takes long, so use a thread."""
        try:
            return cls.parse(from_json(body), "The body")
        except ValueError as error:
            raise NightfuseError(f"The body is not JSON: {error}.") from None

    @classmethod
    def describe_as_parameters(cls) -> dict[str, Any]:
        """Return the OpenAPI description of a route that takes these fields in its query string."""
        fields = cls.model_json_schema()["properties"]
        parameters = [
            {"name": name, "in": "query", "description": schema["description"], "schema": schema}
            for name, schema in fields.items()
        ]
        return {"parameters": parameters}

    @classmethod
    def describe_as_body(cls) -> dict[str, Any]:
        """Return the OpenAPI description of a route that takes these fields as a JSON body."""
        schema = cls.model_json_schema()
        text = json.dumps(schema)
        # Nested models are written out in place, because OpenAPI would look for `#/$defs` at the top of its document.
        for name, definition in schema.get("$defs", {}).items():
            text = text.replace(json.dumps({"$ref": f"#/$defs/{name}"}), json.dumps(definition))
        return {"requestBody": {"required": True, "content": {"application/json": {"schema": json.loads(text)}}}}


class LookupRequest(_Request):
    """A request for one query's hits."""

    query_id: str | None = Field(default=None, description="The query's id. Give either this or `question`.")
    question: str | None = Field(
        default=None,
        description="The query's question. Spacing, closing punctuation and the case of ordinary words are ignored.",
    )
    k: HitCount = 10
    texts: WithTexts = False
    scope: Scope = None

    @model_validator(mode="after")
    def _require_one_query(self) -> Self:
        if bool(self.query_id) == bool(self.question):
            raise ValueError("give either `query_id` or `question`")
        return self


class BatchRequest(_Request):
    """A request for several queries' hits."""

    query_ids: list[Id] = Field(
        default=[],
        max_length=MAX_QUERIES,
        fail_fast=True,
        description="The queries' ids, as strings or integers. Give either this or `questions`. "
        f"The number of queries times `k` may be at most {MAX_HITS:,}.",
    )
    questions: list[str] = Field(
        default=[],
        max_length=MAX_QUERIES,
        fail_fast=True,
        description="The queries' questions, which are matched as in `GET /v1/top_k`.",
    )
    k: HitCount = 10
    texts: WithTexts = False
    scope: Scope = None

    @model_validator(mode="after")
    def _require_one_list_within_limit(self) -> Self:
        if len(self.model_fields_set & {"query_ids", "questions"}) != 1:
            raise ValueError("give either `query_ids` or `questions`")
        if len(self.query_ids + self.questions) * self.k > MAX_HITS:
            raise ValueError(f"the number of queries times `k` is over the limit of {MAX_HITS:,}. Split the batch")
        return self


class LiveHit(BaseModel):
    """One hit of a live search. A bare id may be given in place of this object. Any other field is ignored."""

    doc_id: Id = Field(description="The document's id, as a string or an integer.")
    score: float | None = Field(default=None, description="The model's score. Only fusion by score needs it.")
    rank: int | None = Field(
        default=None, description="The model's rank. It is only checked for order, since ranks count by position."
    )
    chunk_id: Id | None = Field(
        default=None, description="The chunk's id, which is used in place of `doc_id` if the release merges chunks."
    )

    @model_validator(mode="before")
    @classmethod
    def _accept_bare_id(cls, value: Any) -> Any:
        if isinstance(value, list):
            raise ValueError('a hit must be an id, or {"doc_id": ..., "score": ...}')
        return value if isinstance(value, dict) else {"doc_id": value}


def _keep_bare_ids(hits: Any, parse_hits: ValidatorFunctionWrapHandler) -> Any:
    """Leave a list that has only bare ids as it is. Making an object of each id would take longer than fusing them."""
    if isinstance(hits, list) and set(map(type, hits)) <= {str, int}:
        return list(map(str, hits))
    return parse_hits(hits)


class FuseRequest(_Request):
    """A request to fuse the lists of one live search."""

    rankings: dict[str, Annotated[list[LiveHit], Field(fail_fast=True), WrapValidator(_keep_bare_ids)]] = Field(
        min_length=1, description="Each model's hits, best first, under the name that the model has in the release."
    )
    k: HitCount = 10

    @model_validator(mode="after")
    def _require_best_first(self) -> Self:
        _require_ranks_in_order(self.rankings)
        return self


class SearchHit(LiveHit):
    """One hit of a live search, with what is known of its passage. A bare id may be given in place of this object."""

    text: str | None = Field(default=None, description="The passage. The default is the release's text, if it has one.")
    metadata: dict[str, Any] | None = Field(
        default=None, description="The passage's metadata, which is added to any that the release has."
    )


class SearchRequest(_Request):
    """A request to answer one question, from the table or live."""

    question: str = Field(description="The question, which is matched as in `GET /v1/top_k`.")
    k: HitCount = 10
    scope: Scope = None
    where: dict[str, Any] | None = Field(
        default=None,
        description="Keep only the hits that have this value, or one of this list of values, in each of these fields "
        "of their metadata.",
    )
    rankings: dict[str, Annotated[list[SearchHit], Field(fail_fast=True), WrapValidator(_keep_bare_ids)]] = Field(
        default={},
        description="Each model's hits, best first, which are used only if the table does not have the question. "
        "With a `scope`, they must come from a search in that scope.",
    )

    @model_validator(mode="after")
    def _require_best_first(self) -> Self:
        _require_ranks_in_order(self.rankings)
        return self


def _require_ranks_in_order(rankings: Mapping[str, Sequence[LiveHit | str]]) -> None:
    for model, hits in rankings.items():
        ranks = [hit.rank for hit in hits if not isinstance(hit, str) and hit.rank is not None]
        if ranks != sorted(ranks):
            raise ValueError(f"the ranks of {model!r} are out of order. Give the hits best first")


def to_dicts(rankings: Mapping[str, Sequence[LiveHit | str]]) -> dict[str, list[dict[str, Any] | str]]:
    """Return a request's lists as plain values. `model_dump` would keep all other threads waiting until it is done."""
    return {model: [hit if isinstance(hit, str) else vars(hit) for hit in hits] for model, hits in rankings.items()}


# Replies. Their class names appear in the OpenAPI document, and so in clients that are generated from it.


class Hit(BaseModel):
    """One document in a fused ranking."""

    doc_id: str = Field(description="The document's id.")
    rank: int = Field(description="The hit's place in the final order, from 1 and without gaps.")
    score: float = Field(description="The final score, which never rises with `rank`.")
    fused_score: float | None = Field(
        default=None, description="The score before reranking. Only a release with a reranker has this field."
    )
    chunk_id: str | None = Field(
        default=None, description="The document's best chunk. Only a release with `merge_chunks` has this field."
    )
    rerank_score: float | None = Field(
        default=None,
        description="The reranker's score, or null for a hit that it did not score. "
        "Only a ranking that was reranked has this field.",
    )
    text: str | None = Field(
        default=None, description="The passage, or null if the corpus does not have it. It is sent only with `texts`."
    )
    metadata: dict[str, Any] | None = Field(
        default=None,
        description="The passage's value in each column that `texts.corpus.metadata` names. "
        "It is sent only with `texts`, and only if some hit of the ranking has metadata.",
    )


class _Reply(BaseModel):
    """The fields that say which release a reply comes from."""

    night: str = Field(description="The night that the release belongs to, such as `2026-12-30`.")
    release_id: str = Field(description="The id of the release that the whole reply comes from.")
    degraded: bool = Field(
        description="Whether an optional model was left out of the release. "
        "For `/v1/fuse`, whether the request left out one of the models that the release fuses."
    )


class Ranking(_Reply):
    """One query's fused ranking."""

    hits: list[Hit] = Field(description="The hits, best first. The list is empty for a known query that has no hits.")


class SearchResult(Ranking):
    """The answer to one question. Its hits have their `text`, and their `metadata` if there is any."""

    degraded: bool = Field(description="Whether anything was left out, so that the hits may be worse than usual.")
    source: Literal["table", "live"] = Field(description="Whether the table had the question, or it was searched live.")
    left_out: dict[str, str] = Field(description="Why each model, the reranker or the filter could not do its part.")


class Rankings(_Reply):
    """Several queries' fused rankings."""

    results: dict[str, list[Hit]] = Field(description="The hits, best first, under each id or question as it was sent.")
    unknown: list[str] = Field(
        description="The ids or questions that the release does not have, and ambiguous questions."
    )


class Health(_Reply):
    """The state of a server that has a release to serve."""

    age_seconds: float = Field(description="The time since the release was first published.")
    following: bool = Field(
        description="Whether the last check of the store succeeded. "
        "While this is false, the server answers from its local copy and may miss new releases and blocks."
    )


class Problem(BaseModel):
    """The reply to a request that failed."""

    detail: str = Field(description="What went wrong, in words for a person.")
