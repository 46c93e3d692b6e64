"""The config's `audit` section: the limits of the checks that a night's rankings must pass before they are published.

A figure's "usual" value is its median over the last 28 published nights, or over those since an operator last published
a release in spite of a failed check.
"""

from typing import Annotated, Any

from pydantic import Field

from nightfuse.internal.config.base import Settings, Share
from nightfuse.internal.config.extensions import Extension, ExtensionName


class ModelAudit(Settings):
    """The limits of the checks that look at one model. A model can set these for itself."""

    allow_empty: bool = False
    """Accept a dump that has no hits at all."""
    allow_missing_shards: bool = False
    """Accept a dump in which numbered files, such as `part-3-of-16`, are missing."""
    min_coverage: Share | None = None
    """The share of the night's queries for which the model must have hits. By default, a model needs 0.7 on its first
    night, and only `max_coverage_drop` applies after that."""
    max_coverage_drop: Share = 0.05
    """How far that share may fall below its usual value. With 0.05, a fall from 98% to 92% fails. The same limit
    applies to the share of the night's questions that have hits from any model."""
    min_depth_ratio: Share = 0.7
    """How long the model's lists must be, as a share of their usual length."""
    min_shared_hits: Annotated[int, Field(ge=0)] = 1
    """How many of the model's hits another model must also have for the same query. A model that shares none probably
    uses other ids."""
    min_agreement_ratio: Share = 0.7
    """How much of its top 10 the model must share with the other models, as a share of how much it usually does. The
    check also fails if the model has become an exact copy of another. 0 turns both off."""
    max_stray_rise: Share = 0.1
    """How far the share of stray queries may rise above its usual value. A query is stray if the model's top 10 for
    it has no document in common with any other model's. This catches a problem in one shard of a dump."""
    min_lead: Annotated[float, Field(ge=0)] = 1.2
    """How much more the other models must agree with the first quarter of this model's lists than with the last
    quarter. Shuffled lists give 1, and reversed ones less. The check also fails if many lists have all their hits tied.
    0 turns both off."""
    max_changed_queries: Share = 0.1
    """The share of the questions for which the model may return entirely other documents than on the previous night,
    or than some weeks ago. The check also fails if the model keeps less than half as many of its top hits as usual.
    1 turns both off."""
    max_lost_documents: Share = 0.1
    """The share of its earlier top hits that the model may no longer return for any query, although the documents still
    exist. 1 turns the check off."""
    max_concentration_rise: Share = 0.25
    """How far the share of repeated questions that have the same document in their top five may rise from one night to
    the next. The check also fails if five documents come first for nearly all queries. 1 turns the check off."""


class Audit(ModelAudit):
    """The limits of all checks. Those for one model apply to each model that does not set its own."""

    min_query_ratio: Share | None = None
    """How many queries the night must have, as a share of those of the night before and of the release it replaces. By
    default, the limit is 0.5 of the same weekday's queries, and lower if the night's questions explain the fall."""
    max_missing_text_rise: Share = 0.1
    """How far the share of queries without a question, or of ranked documents without a text, may rise above its usual
    value. The same limit applies to the share that have one and the same text, such as an error page."""
    allow_downgrade: bool = False
    """Let a degraded release replace a release of the same night that has more models."""
    custom: dict[ExtensionName, Extension] = {}
    """Checks of your own, by name. Each is a `nightfuse.extensions.Check`."""

    def limits_for(self, own_limits: ModelAudit) -> dict[str, Any]:
        """Return the limits for one model: those that it has set itself, and the project's for the rest."""
        project_limits = self.model_dump(include=set(ModelAudit.model_fields))
        return project_limits | own_limits.model_dump(exclude_unset=True)
