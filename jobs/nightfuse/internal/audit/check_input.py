"""What a check of one model is given."""

from dataclasses import dataclass

from nightfuse.internal.config.schema import ModelAudit
from nightfuse.internal.store.lists import CompactedLists
from nightfuse.internal.store.manifest import CheckResult, Manifest, ModelProfile


@dataclass(frozen=True)
class Baseline:
    """The model in a published release: of its last night, or the one that would be replaced."""

    release: Manifest
    is_replaced: bool
    lists: CompactedLists
    profile: ModelProfile | None

    def __str__(self) -> str:
        return "in the release that it would replace" if self.is_replaced else f"on {self.release.night}"

    @property
    def coverage(self) -> float:
        return self.profile.coverage if self.profile else min(self.lists.summary.queries / self.release.queries, 1)

    @property
    def depth(self) -> float:
        return self.lists.summary.rows_kept / self.lists.summary.queries


@dataclass(frozen=True)
class ModelCheckInput:
    name: str
    lists: CompactedLists
    limits: ModelAudit
    counted_depth: float
    """The model's `depth`, or infinity."""
    profile: ModelProfile | None
    """None if it has no hits in the sample."""
    has_peers: bool
    baselines: list[Baseline]
    baselines_with_peers: list[Baseline]
    """The same, but a release in which it had none of tonight's other models beside it is passed over."""

    @property
    def last_night(self) -> Baseline | None:
        return next((baseline for baseline in self.baselines if not baseline.is_replaced), None)

    def build_result(self, check: str, passed: bool, finding: str, setting: str | None = None) -> CheckResult:
        """`finding` follows the model's name."""
        text = f"{self.name} {finding}"
        if not passed:
            limit = f" Its limit is `audit.{setting}: {str(getattr(self.limits, setting)).lower()}`." if setting else ""
            text += f" Its dump is {self.lists.inputs.path}.{limit}"
        return CheckResult(name=check, passed=passed, finding=text, model=self.name)
