"""What the HTTP service takes and gives, and its limits."""

import json
from collections.abc import AsyncIterator
from typing import Annotated, Any, Self
from urllib.parse import parse_qsl

from pydantic import BaseModel, BeforeValidator, Field, model_validator
from pydantic_core import from_json

from nightfuse.errors import NightfuseError
from nightfuse.internal.config.base import Settings

MOST_K, MOST_QUERIES, MOST_HITS, MOST_BODY_BYTES = 1000, 1000, 50_000, 1 << 20
K = Annotated[int, Field(ge=1, le=MOST_K)]
# A float would be spelled otherwise than the id that was meant.
Id = Annotated[str, BeforeValidator(lambda given: str(given) if type(given) is int else given), Field(strict=True)]


class TooLargeError(NightfuseError):
    pass


class _Request(Settings):
    @classmethod
    def of_query(cls, query: bytes) -> Self:
        try:
            pairs = parse_qsl(query.decode(), keep_blank_values=True, errors="strict")
        except UnicodeError:
            raise NightfuseError("The address is not UTF-8.") from None
        if len(given := dict(pairs)) < len(pairs):
            raise NightfuseError("A parameter is given twice. For several queries, use POST.")
        return cls.parse(given, "The address")

    @classmethod
    async def of_body(cls, stream: AsyncIterator[bytes]) -> Self:
        body = bytearray()
        async for part in stream:
            body += part
            if len(body) > MOST_BODY_BYTES:
                raise TooLargeError(f"The body is larger than the limit of {MOST_BODY_BYTES:,} bytes.")
        try:
            return cls.parse(from_json(body), "The body")
        except ValueError as error:
            raise NightfuseError(f"The body is not JSON: {error}.") from None


class Lookup(_Request):
    query_id: str | None = None
    question: str | None = None
    k: K = 10
    texts: bool = False

    @model_validator(mode="after")
    def _names_one_query(self) -> Self:
        if bool(self.query_id) == bool(self.question):
            raise ValueError("give either `query_id` or `question`")
        return self


class Batch(_Request):
    query_ids: Annotated[list[Id], Field(max_length=MOST_QUERIES, fail_fast=True)] = []
    questions: Annotated[list[str], Field(max_length=MOST_QUERIES, fail_fast=True)] = []
    k: K = 10
    texts: bool = False

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        if len(self.model_fields_set & {"query_ids", "questions"}) != 1:
            raise ValueError("give either `query_ids` or `questions`")
        if len(self.query_ids + self.questions) * self.k > MOST_HITS:
            raise ValueError(f"the queries times `k` are more than the limit of {MOST_HITS:,}")
        return self


class LiveHit(BaseModel):
    """An id alone will do. Other fields, such as a text, are passed over."""

    doc_id: Id
    score: float | None = None
    rank: int | None = None
    chunk_id: Id | None = None

    @model_validator(mode="before")
    @classmethod
    def _an_id_will_do(cls, given: Any) -> Any:
        if isinstance(given, list):
            raise ValueError('a hit is an id, or {"doc_id": ..., "score": ...}')
        return given if isinstance(given, dict) else {"doc_id": given}


class Live(_Request):
    rankings: Annotated[dict[str, Annotated[list[LiveHit], Field(fail_fast=True)]], Field(min_length=1)]
    """Each model's hits, best first."""
    k: K = 10

    @model_validator(mode="after")
    def _best_first(self) -> Self:
        for model, hits in self.rankings.items():
            if (ranks := [hit.rank for hit in hits if hit.rank is not None]) != sorted(ranks):
                raise ValueError(f"the ranks of {model!r} are out of order. Give the hits best first")
        return self


def as_parameters(request: type[_Request]) -> dict[str, Any]:
    fields = request.model_json_schema()["properties"]
    return {"parameters": [{"name": name, "in": "query", "schema": schema} for name, schema in fields.items()]}


def as_body(request: type[_Request]) -> dict[str, Any]:
    schema = request.model_json_schema()
    text, parts = json.dumps(schema), schema.get("$defs", {})
    for name, part in parts.items():  # OpenAPI would look for them at the top of its own document
        text = text.replace(json.dumps({"$ref": f"#/$defs/{name}"}), json.dumps(part))
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": json.loads(text)}}}}


class Hit(BaseModel):
    doc_id: str
    rank: int
    score: float
    chunk_id: str | None = None
    rerank_score: float | None = None
    text: str | None = None


class About(BaseModel):
    night: str
    release_id: str
    degraded: bool


class Ranking(About):
    hits: list[Hit]


class Rankings(About):
    results: dict[str, list[Hit]]
    unknown: list[str]


class Health(About):
    age_seconds: float
    following: bool


class Problem(BaseModel):
    detail: str
