"""The settings by which a live search ranks, which are those that the table's rankings were made with."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import ceil
from typing import Any, Self

from nightfuse.internal.config.ranking import Fusion, Weighting
from nightfuse.internal.store.lists import DumpSummary
from nightfuse.internal.store.manifest import Manifest, ReleaseModel
from nightfuse.internal.takedowns.block_filter import BlockFilter
from nightfuse.internal.takedowns.block_list import BlockList

# A model without a dump is asked for as many hits as `nightfuse retrieve` writes by default.
_DEFAULT_LIST_LENGTH = 100


@dataclass(frozen=True)
class RankingRules:
    """How one question's lists are fused.

    Attributes:
        weightings: How much each model counts.
        fusion: The fusion settings.
        blocked: The documents that the fusion leaves out.
        dumps: How each model's dump was understood, for the models that had one.
        longest_lists: The number of hits in each model's longest list, where that is known.
        models_with_whole_ids: The models whose dumps were read with `float_ids: whole`.
    """

    weightings: Mapping[str, Weighting]
    fusion: Fusion
    blocked: BlockFilter
    dumps: Mapping[str, DumpSummary] = field(default_factory=dict)
    longest_lists: Mapping[str, int] = field(default_factory=dict)
    models_with_whole_ids: frozenset[str] = frozenset()

    @classmethod
    def of_release(cls, manifest: Manifest, blocks: BlockList) -> Self:
        """Return a release's rules.

        A later block takes hits out of the table's finished rankings. To give the same hits, a live search fuses with
        the blocks that the release was fused with, and also applies the later ones at the end.
        """
        has_lifted_blocks = bool(blocks.lifted_since_fusion(manifest))
        return cls(
            weightings=manifest.weightings,
            fusion=manifest.fusion.settings,
            blocked=blocks.filter_for(manifest) if has_lifted_blocks else blocks.filter_at_fusion(manifest),
            dumps={model: lists.summary for model, lists in manifest.input_lists.items()},
            longest_lists={name: _find_longest_list(model) for name, model in manifest.models.items()},
            models_with_whole_ids=frozenset(
                model for model, lists in manifest.input_lists.items() if lists.read_options.float_ids == "whole"
            ),
        )

    @property
    def list_lengths(self) -> dict[str, int]:
        """How many hits to ask of each model that is fused."""
        return {
            model: self.longest_lists.get(model) or weighting.depth or _DEFAULT_LIST_LENGTH
            for model, weighting in self.weightings.items()
            if weighting.weight
        }

    @property
    def score_directions(self) -> dict[str, Any]:
        """Whether each dump's scores are similarities or distances. It is None for a dump without scores."""
        return {model: dump.scores for model, dump in self.dumps.items()}


def _find_longest_list(model: ReleaseModel) -> int:
    """Return the length of a model's longest list, or of its average one in a release that does not record that."""
    if model.longest_list or model.lists is None:
        return model.longest_list
    summary = model.lists.summary
    return ceil(summary.rows_kept / max(summary.queries, 1))
