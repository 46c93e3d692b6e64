"""The settings that decide a ranking, checked the same way for the config file, the command line and Python calls."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from nightfuse.errors import NightfuseError
from nightfuse.internal.config.base import Count, Settings, describe_unknown, one_of
from nightfuse.internal.dumps.formats import FORMATS
from nightfuse.internal.fusion.methods import METHODS, FusionMethod

ColumnRole = Literal["query_id", "doc_id", "rank", "score"]
ScoreDirection = Literal["similarity", "distance"]
Normalization = Literal["minmax", "zscore", "dbsf", "sigmoid", "none"]


class ReadOptions(Settings):
    """How one model's dump is read. The defaults work it out from the files."""

    content_kind: ClassVar[Literal["hits", "judgements", "texts"]] = "hits"

    format: Annotated[str, one_of("format", FORMATS)] | None = None
    columns: dict[ColumnRole, str] = {}
    scores: ScoreDirection | None = None
    order: Literal["rank", "score"] | None = None
    first_rank: Annotated[int, Field(ge=0, le=1)] | None = None
    where: dict[str, str] = {}
    float_ids: Literal["refuse", "whole", "keep"] = "refuse"
    filler: str | None = "-1"
    max_bad_rows: Annotated[int, Field(ge=0, le=100_000)] = 0
    require_scores: bool = False
    """A hit without a score is a bad row, even where it has a rank."""

    @field_validator("format", mode="before")
    @classmethod
    def _tsv_is_csv(cls, name: Any) -> Any:
        return "csv" if name == "tsv" else name

    def for_fusion(self, fusion: "Fusion") -> Self:
        """Lists depend on the method only where hits without a score may be set aside. Otherwise they serve any."""
        sets_aside = fusion.method_info.needs_scores and self.max_bad_rows > 0
        return self.model_copy(update={"require_scores": True}) if sets_aside else self


class Weighting(Settings):
    """How much one model counts."""

    weight: float = 1.0
    depth: Count | None = None
    normalize: Normalization | None = None

    @field_validator("weight")
    @classmethod
    def _in_range(cls, weight: float) -> float:
        if weight and not 1e-6 <= weight <= 1e6:
            raise ValueError("a weight is 0, or a positive number from 0.000001 to 1000000")
        return weight


class Fusion(Settings):
    method: Annotated[str, one_of("method", METHODS)] = "rrf"
    normalize: Normalization | None = None
    negatives: Literal["shift", "keep"] = "shift"
    k: Annotated[float, Field(ge=0, le=1e6)] = 60.0
    phi: Annotated[float, Field(gt=0, lt=1)] = 0.9
    top_k: Count = 100
    score_details: bool = False
    document: Annotated[str, Field(min_length=1)] | None = None
    max_chunks: Count | None = None
    merge_chunks: bool = False

    @field_validator("document")
    @classmethod
    def _a_regular_expression(cls, pattern: str | None) -> str | None:
        try:
            groups = re.compile(pattern or "").groups
        except re.error as error:
            raise ValueError(f"this is no regular expression: {error}") from None
        if groups and not re.fullmatch(r"\^?\([^()]*\)", pattern or ""):
            raise ValueError(
                "the document is the whole match, not a group. Write a group as (?:...), and what follows the "
                "document as (?=...), as in ^.+(?=_chunk)"
            )
        return pattern

    @model_validator(mode="after")
    def _knows_the_documents(self) -> Self:
        if (self.max_chunks or self.merge_chunks) and not self.document:
            raise ValueError("`max_chunks` and `merge_chunks` need `document`, such as '^[^#]+'")
        if self.max_chunks and self.merge_chunks:
            raise ValueError("`merge_chunks` leaves one hit for each document, so it takes no `max_chunks`")
        return self

    @model_validator(mode="after")
    def _fits_the_method(self) -> Self:
        if not self.method_info.needs_scores and (self.normalize or self.negatives != "shift"):
            raise ValueError(f"{self.method.upper()} uses no scores, so it takes no `normalize` or `negatives`")
        for name, owner in ((method.parameter_name, name) for name, method in METHODS.items() if method.parameter_name):
            if owner != self.method and getattr(self, name) != type(self).model_fields[name].default:
                raise ValueError(f"`{name}` belongs to {owner.upper()}, and has no effect with `method: {self.method}`")
        return self

    def with_changes(self, given: Mapping[str, Any]) -> "Fusion":
        """Another method brings its own constants."""
        of_method = {"method", "k", "phi", "normalize", "negatives"}
        kept = self.model_dump(exclude=of_method if given.get("method", self.method) != self.method else None)
        return Fusion.parse(kept | dict(given), "fusion")

    @property
    def method_info(self) -> FusionMethod:
        return METHODS[self.method]

    @property
    def formula(self) -> str:
        return self.method_info.formula.format(k=self.k, phi=self.phi, normalize=self.normalize or "minmax")


def require_known_models(names: Mapping[str, Any], models: Iterable[str], where: str) -> None:
    known = list(models)
    if not isinstance(names, Mapping):
        raise NightfuseError(f"{where}: give a dict by model name, not a {type(names).__name__}.")
    for name in names:
        if name not in known:
            raise NightfuseError(f"{where}: {describe_unknown('model', name, known)}")


def build_weightings(
    models: Mapping[str, Any], weights: Mapping[str, Any] | None, depth: int | Mapping[str, Any] | None
) -> dict[str, Weighting]:
    """Each model's vote, from the arguments of a call. `depth` is one number for all, or one per model."""
    require_known_models(models, models, "fuse")
    names = list(models)
    weights = weights or {}
    depths = depth if isinstance(depth, Mapping) else dict.fromkeys(names, depth)
    require_known_models(weights, names, "weight")
    require_known_models(depths, names, "depth")
    weightings = {
        name: Weighting.parse({"weight": weights.get(name, 1), "depth": depths.get(name)}, name) for name in names
    }
    if not any(weighting.weight for weighting in weightings.values()):
        raise NightfuseError("There is nothing to fuse: at least one model needs a weight above 0.")
    return weightings
