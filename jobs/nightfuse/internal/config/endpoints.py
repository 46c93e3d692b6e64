"""The settings of the models that embed, rerank and answer."""

import re
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from nightfuse.internal.config.base import Count, Settings, one_of
from nightfuse.internal.rerank.methods import RERANKERS, RerankerTraits


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
        raise ValueError("give the name of the environment variable that holds the secret, in capitals; not the secret")
    return name


VariableName = Annotated[str, AfterValidator(_variable_name)]


class ModelEndpoint(Settings):
    """A model, and the endpoint that serves it if it is not local."""

    model: str | None = None
    endpoint: str | None = None
    key_variable: VariableName | None = None
    timeout_seconds: Annotated[float, Field(gt=0, le=3600)] = 60
    concurrency: Annotated[int, Field(ge=1, le=256)] = 8
    max_tokens: Count | None = None

    @field_validator("endpoint")
    @classmethod
    def _plain_address(cls, address: str | None) -> str | None:
        if address is not None and not re.fullmatch(
            r"https?://([\w.-]+|\[[\da-f:]+\])(:\d{1,5})?(/[^\s?#@]*)?", address
        ):
            raise ValueError("an endpoint is an address such as https://host/v1, with no login or query in it")
        return address and address.rstrip("/")

    @property
    def identity(self) -> object:
        """What tells one model from another. A model in a folder can be replaced under the same name."""
        folder = Path(self.model or "")
        if self.endpoint or not folder.is_absolute():
            return self.model
        found = {str(path): path.stat() for path in sorted(folder.rglob("*")) if path.is_file()}
        return {path: (stat.st_size, stat.st_mtime_ns) for path, stat in found.items()}


class Encoder(ModelEndpoint):
    model: str
    query_prefix: str = ""
    passage_prefix: str = ""


class ChatModel(ModelEndpoint):
    model: str
    endpoint: str


class JudgeModel(ChatModel):
    max_requests: Annotated[int, Field(ge=0)] = 10_000


class Rerank(ModelEndpoint):
    method: Annotated[str, one_of("method", RERANKERS)]
    top_n: Annotated[int, Field(ge=1, le=1000)] = 20
    keep: Count | None = None
    max_failed: Annotated[float, Field(ge=0, le=1)] = 0.05
    max_requests: Annotated[int, Field(ge=0)] = 10_000

    @property
    def method_info(self) -> RerankerTraits:
        return RERANKERS[self.method]

    @model_validator(mode="after")
    def _fits_the_method(self) -> Self:
        for name, needed in {
            "model": self.method_info.needs_model,
            "endpoint": bool(self.method_info.one_request_per),
        }.items():
            if bool(getattr(self, name)) != needed:
                raise ValueError(f"`method: {self.method}` {'needs' if needed else 'takes no'} `{name}`")
        return self
