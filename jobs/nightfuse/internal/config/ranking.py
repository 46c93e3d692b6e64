"""The settings that decide a ranking: how a dump is read, how much each model counts, and how lists are fused.

A dump is one model's files of hits for one night. These settings are hashed into the id of each release (one version of
a night's rankings). A new setting therefore changes all ids, unless `release/identity.py` gets a neutral value for it.
"""

import re
from collections.abc import Iterable, Mapping
from functools import cache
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
    """How one model's dump is read. By default, everything is detected from the files."""

    # Judgements and texts go through the same readers, with subclasses that change this.
    content_kind: ClassVar[Literal["hits", "judgements", "texts"]] = "hits"

    format: Annotated[str, one_of("format", FORMATS)] | None = None
    """The files' format: `parquet`, `feather`, `orc`, `jsonl`, `json`, `csv`, `tsv`, `trec`, `msmarco`, `colbert`,
    `npz` or `npy`. By default it is detected from the content."""
    columns: dict[ColumnRole, str] = {}
    """The column that holds each of `query_id`, `doc_id`, `rank` and `score`. Give its name, a dotted path such as
    `points.payload.sku`, or in a file without a header its position from 1."""
    scores: ScoreDirection | None = None
    """`similarity` if the highest score is best, or `distance` if the lowest is."""
    order: Literal["rank", "score"] | None = None
    """What orders a list if its ranks and scores disagree. `score` ignores the ranks, and `rank` trusts them."""
    first_rank: Annotated[int, Field(ge=0, le=1)] | None = None
    """Whether the dump's ranks count from 0 or from 1."""
    where: dict[str, str] = {}
    """Read only the rows that have these values in these columns or partitions, as in `{method: dense}`. A value may
    contain `{night}`."""
    float_ids: Literal["refuse", "whole", "keep"] = "refuse"
    """What to do with ids that look like floats, which usually means that a tool has converted them. `whole` reads
    70.0 as 70, and `keep` takes the text as it is."""
    filler: str | None = "-1"
    """The document id with which the producer pads short lists. Such hits are dropped. `null` keeps every hit."""
    max_bad_rows: Annotated[int, Field(ge=0, le=100_000)] = 0
    """How many invalid rows may be skipped before the dump is refused."""
    require_scores: bool = False
    """Count a hit without a score as an invalid row, even if it has a rank. Fusion by score implies this."""

    @field_validator("format", mode="before")
    @classmethod
    def _read_tsv_as_csv(cls, name: Any) -> Any:
        return "csv" if name == "tsv" else name

    def with_score_requirement(self, fusion: "Fusion") -> Self:
        """Return these options, set to skip hits without a score if the fusion needs scores and may skip rows.

        Otherwise they stay as they are, so that a change of fusion method does not make a run read the dump again.
        """
        if fusion.method_info.needs_scores and self.max_bad_rows > 0:
            return self.model_copy(update={"require_scores": True})
        return self


class Weighting(Settings):
    """How much one model counts in the fusion."""

    weight: float = 1.0
    """The factor on the model's contributions: 0, or from 0.000001 to 1,000,000. A model with the weight 0 is read and
    evaluated, but adds no hits and never delays a night."""
    depth: Count | None = None
    """Fuse only the model's hits down to this rank. By default, all of them count."""
    normalize: Normalization | None = None
    """How this model's scores are normalized, in place of `fusion.normalize`."""

    @field_validator("weight")
    @classmethod
    def _validate_weight(cls, weight: float) -> float:
        if weight and not 1e-6 <= weight <= 1e6:
            raise ValueError("a weight is 0, or a positive number from 0.000001 to 1000000")
        return weight


class Fusion(Settings):
    """How the models' lists are fused into one ranking."""

    method: Annotated[str, one_of("method", METHODS)] = "rrf"
    """The fusion method. `rrf`, `isr`, `rbc` and `borda` use ranks. `sum`, `sum_rrf`, `avg`, `max` and `mnz` use
    scores."""
    normalize: Normalization | None = None
    """How each list's scores are put on a common scale, for a method that uses scores. The default is `minmax`."""
    negatives: Literal["shift", "keep"] = "shift"
    """What a method that uses scores does with negative ones. `shift` raises a list until its lowest score is 0, so
    that being in a list is never worse than being absent from it."""
    k: Annotated[float, Field(ge=0, le=1e6)] = 60.0
    """The constant of `rrf`, in which a hit scores weight / (k + rank). A smaller k favours the top of each list."""
    phi: Annotated[float, Field(gt=0, lt=1)] = 0.9
    """The constant of `rbc`, in which each rank is worth phi times as much as the rank above it."""
    top_k: Count = 100
    """How many hits are kept for each query."""
    score_details: bool = False
    """Store each model's rank, score and contribution in the table's column `details`. `explain` works without it."""
    document: Annotated[str, Field(min_length=1)] | None = None
    """A regular expression whose match in a chunk's id is the id of the chunk's document, such as `^[^#]+`."""
    max_chunks: Count | None = None
    """Keep at most this many chunks of one document in a ranking. It needs `document`."""
    merge_chunks: bool = False
    """Fuse whole documents, each at the place of its best chunk, for models that chunk differently. It needs
    `document`."""

    @field_validator("document")
    @classmethod
    def _validate_document_pattern(cls, pattern: str | None) -> str | None:
        if pattern is None:
            return None
        try:
            group_count = re.compile(pattern).groups
        except re.error as error:
            raise ValueError(f"this is not a valid regular expression: {error}") from None
        # Someone who writes a group expects it to be the document. That holds only if it is the whole pattern.
        is_one_group = re.fullmatch(r"\^?\([^()]*\)", pattern)
        if group_count and not is_one_group:
            raise ValueError(
                "the document is the whole match, not a group. Write a group as (?:...), and what follows the "
                "document as (?=...), as in ^.+(?=_chunk)"
            )
        return pattern

    @model_validator(mode="after")
    def _validate_chunk_settings(self) -> Self:
        if (self.max_chunks or self.merge_chunks) and not self.document:
            raise ValueError("`max_chunks` and `merge_chunks` need `document`, such as '^[^#]+'")
        if self.max_chunks and self.merge_chunks:
            raise ValueError("`merge_chunks` leaves one hit for each document, so it takes no `max_chunks`")
        return self

    @model_validator(mode="after")
    def _refuse_settings_of_other_methods(self) -> Self:
        if not self.method_info.needs_scores and (self.normalize or self.negatives != "shift"):
            raise ValueError(f"{self.method.upper()} uses no scores, so it takes no `normalize` or `negatives`")
        for other_name, other in METHODS.items():
            parameter = other.parameter_name
            if parameter is None or other_name == self.method:
                continue
            if getattr(self, parameter) != type(self).model_fields[parameter].default:
                raise ValueError(
                    f"`{parameter}` belongs to {other_name.upper()}, and has no effect with `method: {self.method}`"
                )
        return self

    @property
    def method_info(self) -> FusionMethod:
        """The entry for `method` in `fusion.methods.METHODS`."""
        return METHODS[self.method]

    @property
    def formula(self) -> str:
        """The method's formula with these settings filled in, as `explain` and the HTML pages show it."""
        return self.method_info.formula.format(k=self.k, phi=self.phi, normalize=self.normalize or "minmax")

    def with_changes(self, changes: Mapping[str, Any]) -> "Fusion":
        """Return these settings with some replaced. A change of method also resets the old method's settings.

        Raises:
            NightfuseError: The resulting settings are invalid.

        Example:
            >>> Fusion(k=10, top_k=5).with_changes({"method": "sum"}) == Fusion(method="sum", top_k=5)
            True
        """
        if changes.get("method", self.method) == self.method:
            current = self.model_dump()
        else:
            current = self.model_dump(exclude={"method", "k", "phi", "normalize", "negatives"})
        return Fusion.parse(current | dict(changes), "fusion")


def require_known_models(by_model: Mapping[str, Any], models: Iterable[str], argument: str) -> None:
    """Check that an argument is a dict whose keys are all names of models.

    Args:
        by_model: The argument's value, such as a dict of weights.
        models: The names of the models that exist.
        argument: The argument's name, for the error message.

    Raises:
        NightfuseError: The value is not a dict, or names an unknown model.
    """
    known_names = list(models)
    if not isinstance(by_model, Mapping):
        raise NightfuseError(f"{argument}: give a dict by model name, not a {type(by_model).__name__}.")
    for name in by_model:
        if name not in known_names:
            raise NightfuseError(f"{argument}: {describe_unknown('model', name, known_names)}")


def build_weightings(
    models: Mapping[str, Any], weights: Mapping[str, Any] | None, depth: int | Mapping[str, Any] | None
) -> dict[str, Weighting]:
    """Turn the `weights` and `depth` arguments of a call into each model's weighting.

    Args:
        models: The caller's inputs by model name. Only the names are used.
        weights: Weights by model name. A model that is not named has the weight 1.
        depth: One depth for all models, or depths by model name.

    Returns:
        A weighting for every model.

    Raises:
        NightfuseError: A value is invalid, a model is unknown, or no model has a weight above 0.
    """
    if not isinstance(models, Mapping):
        raise NightfuseError(f"fuse: give a dict by model name, not a {type(models).__name__}.")
    if weights is None:
        weights = {}
    depths = depth if isinstance(depth, Mapping) else dict.fromkeys(models, depth)
    require_known_models(weights, models, "weight")
    require_known_models(depths, models, "depth")
    weightings = dict.fromkeys(models, _get_default_weighting())
    for name in models:
        if name in weights or depths.get(name) is not None:
            weightings[name] = Weighting.parse({"weight": weights.get(name, 1), "depth": depths.get(name)}, name)
    if not any(weighting.weight for weighting in weightings.values()):
        raise NightfuseError("There is nothing to fuse: at least one model needs a weight above 0.")
    return weightings


@cache
def _get_default_weighting() -> Weighting:
    return Weighting()
