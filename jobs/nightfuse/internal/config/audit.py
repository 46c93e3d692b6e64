"""The config's `audit` section: the limits of the checks that a night's rankings must pass before they are published.

"Before" means the model's last published night, and also the release that the new one would replace.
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
    min_coverage: Share = 0.9
    """The share of the night's queries for which the model must have hits."""
    max_coverage_drop: Share = 0.05
    """How far that share may fall below what it was before. With 0.05, a fall from 98% to 92% fails."""
    min_depth_ratio: Share = 0.7
    """How long the model's lists must be, as a share of their length before."""
    min_shared_hits: Annotated[int, Field(ge=0)] = 1
    """How many of the model's hits another model must also have for the same query. A model that shares none probably
    uses other ids."""
    min_agreement_ratio: Share = 0.7
    """How much of its top 10 the model must share with the other models, as a share of how much it did before. The
    check also fails if the model has become an exact copy of another. 0 turns both off."""
    max_stray_rise: Share = 0.1
    """How far the share of stray queries may rise above what it was before. A query is stray if the model's top 10 for
    it has no document in common with any other model's. This catches a problem in one shard of a dump."""
    min_lead: Annotated[float, Field(ge=0)] = 1.2
    """How much more the other models must agree with the first quarter of this model's lists than with the last
    quarter. Shuffled lists give 1, and reversed ones less. The check also fails if many lists have all their hits tied.
    0 turns both off."""


class Audit(ModelAudit):
    """The limits of all checks. Those for one model apply to each model that does not set its own."""

    min_query_ratio: Share = 0.5
    """How many queries the night must have, as a share of those of the night before and of the release it replaces."""
    allow_downgrade: bool = False
    """Let a degraded release replace a release of the same night that has more models."""
    custom: dict[ExtensionName, Extension] = {}
    """Checks of your own, by name. Each is a `nightfuse.extensions.Check`."""

    def limits_for(self, own_limits: ModelAudit) -> dict[str, Any]:
        """Return the limits for one model: those that it has set itself, and the project's for the rest."""
        project_limits = self.model_dump(include=set(ModelAudit.model_fields))
        return project_limits | own_limits.model_dump(exclude_unset=True)
