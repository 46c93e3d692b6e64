"""The settings of the language models that embed, rerank, answer and judge, whether local or behind an endpoint."""

import re
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from nightfuse.internal.config.base import Count, Settings, Share, one_of
from nightfuse.internal.config.connections import ConnectionId, refuse_two_sources
from nightfuse.internal.config.extensions import CustomReranker
from nightfuse.internal.rerank.methods import RERANKERS, RerankerTraits

# An endpoint has a host name or an IPv6 address, and optionally a port and a path. A login or a query string is
# refused, because it could hold a secret that would reach the logs.
_ENDPOINT = re.compile(r"https?://([\w.-]+|\[[\da-f:]+\])(:\d{1,5})?(/[^\s?#@]*)?")


def _validate_variable_name(name: str) -> str:
    # Demanding capitals catches most secrets that were pasted here by mistake.
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
        raise ValueError("give the name of the environment variable that holds the secret, in capitals; not the secret")
    return name


VariableName = Annotated[str, AfterValidator(_validate_variable_name)]


class ModelEndpoint(Settings):
    """A language model, and the endpoint that serves it if it is not local."""

    model: str | None = None
    """The model's name at the endpoint. For a local model, it is a name on Hugging Face or a folder."""
    endpoint: str | None = None
    """The base address of the API, such as `https://host/v1`."""
    key_variable: VariableName | None = None
    """The environment variable that holds the API key. No other variable is read. On a cluster, the executors need
    it."""
    connection: ConnectionId | None = None
    """The Airflow connection whose password is the API key, in place of `key_variable`."""
    timeout_seconds: Annotated[float, Field(gt=0, le=3600)] = 60
    """How long one request may take."""
    concurrency: Annotated[int, Field(ge=1, le=256)] = 8
    """How many reranking requests each task sends at a time."""
    max_tokens: Count | None = None
    """The longest reply of a chat model, including its reasoning. The default is 1,024, or 16,384 for OpenAI's
    reasoning models, and falls to 256 if the model's context has no room for it."""

    @field_validator("endpoint")
    @classmethod
    def _validate_endpoint(cls, address: str | None) -> str | None:
        if address is None:
            return None
        if not _ENDPOINT.fullmatch(address):
            raise ValueError("an endpoint is an address such as https://host/v1, with no login or query in it")
        return address.rstrip("/")

    @model_validator(mode="after")
    def _require_one_source_of_the_key(self) -> Self:
        refuse_two_sources(self, "key_variable")
        return self

    @property
    def identity(self) -> object:
        """A plain value that changes whenever the model does, for cache keys and release ids.

        It is the model's name. A model in a folder can be replaced under the same name, so for such a model it is the
        size and time of each file.
        """
        folder = Path(self.model or "")
        if self.endpoint or not folder.is_absolute():
            return self.model
        stats = {str(path): path.stat() for path in sorted(folder.rglob("*")) if path.is_file()}
        return {path: (stat.st_size, stat.st_mtime_ns) for path, stat in stats.items()}


class Encoder(ModelEndpoint):
    """The model with which `retrieve` and `ask` search the corpus."""

    model: str
    """`bm25`, or an embedding model: its name at the endpoint, its name on Hugging Face, or its folder."""
    query_prefix: str = ""
    """Text to put in front of each question, such as `query: ` for E5."""
    passage_prefix: str = ""
    """Text to put in front of each document, such as `passage: ` for E5."""


class ChatModel(ModelEndpoint):
    """A chat model behind an OpenAI-compatible endpoint."""

    model: str
    """The model's name at the endpoint."""
    endpoint: str
    """The base address of the API, such as `https://host/v1`."""


class JudgeModel(ChatModel):
    """The chat model with which `nightfuse judge` writes judgements."""

    max_requests: Annotated[int, Field(ge=0)] = 10_000
    """The most requests that judging one night may send, including retries."""


class Rerank(ModelEndpoint):
    """How the top hits of each fused ranking are reordered by their texts."""

    method: Annotated[str, one_of("method", RERANKERS)]
    """The reranker: `keyword`, `cross-encoder`, `llm`, `api` or `custom`."""
    custom: CustomReranker | None = None
    """Your own `nightfuse.extensions.Reranker`, for `method: custom`."""
    top_n: Annotated[int, Field(ge=1, le=1000)] = 20
    """How many hits of each query are reranked, up to 1,000. The rest follow in their fused order."""
    weight: Share = 1.0
    """How much the reranker's score counts against the fused score, after both are min-max scaled. With 1 the reranker
    alone decides the order of the `top_n` hits, and with 0 they keep their fused order."""
    keep: Count | None = None
    """How many hits of each query are published after reranking. By default, all of them are."""
    max_failed: Share = 0.05
    """The share of queries that may keep their fused order because a text or a score is missing. If more do, the stage
    fails."""
    max_requests: Annotated[int, Field(ge=0)] = 10_000
    """The most requests that one night or one backfill may send, including retries."""

    @property
    def method_info(self) -> RerankerTraits:
        """The entry for `method` in `rerank.methods.RERANKERS`."""
        return RERANKERS[self.method]

    @property
    def model_name(self) -> str | None:
        """The model as a release records it, which for a custom reranker is its import path."""
        return self.custom.use if self.custom else self.model

    @property
    def identity(self) -> object:
        """A plain value that changes whenever the model does, or a custom reranker's path, options or version."""
        if self.custom:
            return [self.custom.use, self.custom.options, self.custom.version]
        return super().identity

    @model_validator(mode="after")
    def _require_what_the_method_needs(self) -> Self:
        needs = {
            "custom": self.method == "custom",
            "model": self.method_info.needs_model,
            "endpoint": bool(self.method_info.one_request_per),
        }
        for setting, is_needed in needs.items():
            if is_needed and not getattr(self, setting):
                raise ValueError(f"`method: {self.method}` needs `{setting}`")
            if getattr(self, setting) and not is_needed:
                raise ValueError(f"`method: {self.method}` takes no `{setting}`")
        return self
