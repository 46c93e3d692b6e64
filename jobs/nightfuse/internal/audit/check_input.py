"""The input of a model check: figures about one model's hits tonight, and the published releases to compare with.

`audit.model_checks` builds a `ModelCheckInput` for each retrieval model before the fusion, and passes it to every
function in `audit.checks.MODEL_CHECKS`. A check sees only counts and measurements, and never the hits themselves.
"""

from dataclasses import dataclass

from nightfuse.internal.config.audit import ModelAudit
from nightfuse.internal.store.lists import CompactedLists
from nightfuse.internal.store.manifest import CheckResult, Manifest, ModelProfile


@dataclass(frozen=True)
class Baseline:
    """A model as it was in a published release. A release in which the model had no hits is never a baseline.

    Attributes:
        release: The published release.
        is_same_night: True if the release is of tonight's date, so that the new release would replace it. False if it
            is of an earlier night.
        lists: The record that describes the model's lists in that release, as in `ModelCheckInput`.
        profile: What the audit measured of the model then, or None if the release has no such measurements.
    """

    release: Manifest
    is_same_night: bool
    lists: CompactedLists
    profile: ModelProfile | None

    @property
    def when(self) -> str:
        """A phrase that names this baseline in a finding, such as "on 2026-12-29"."""
        if self.is_same_night:
            return "in the release that this one would replace"
        return f"on {self.release.night}"

    @property
    def coverage(self) -> float:
        """The share of the release's queries for which the model had hits."""
        if self.profile:
            return self.profile.coverage
        return min(self.lists.summary.queries / self.release.queries, 1)

    @property
    def hits_per_query(self) -> float:
        """The mean length of the model's lists."""
        return self.lists.summary.rows_kept / self.lists.summary.queries


@dataclass(frozen=True)
class ModelCheckInput:
    """What a check knows about one model tonight, and about the same model in earlier releases.

    Attributes:
        name: The model's name in the config.
        lists: The record of the model's compacted lists. `lists.inputs` describes tonight's dump (the model's files of
            hits). `lists.summary` has counts such as `queries` and `rows_kept`, which is the number of hits left
            after dropping padding, duplicates, invalid rows and the rows that the setting `where` excludes.
        limits: The `audit` settings, with this model's own overrides applied.
        depth_limit: The model's `depth` setting, beyond which the fusion ignores hits. It is infinite if not set.
        profile: What `audit.profiles` measured on a sample of tonight's queries, or None if the model has no hits in
            the sample.
        has_other_models: Whether any other model has hits tonight.
        baselines: Up to two releases to compare with: the model's last published night, and the release that
            tonight's would replace. The list is empty on a model's first night.
        baselines_with_other_models: Like `baselines`, but chosen among the releases that also have one of tonight's
            other models. This is not a subset of `baselines`: if the model was alone on its last night, the search
            goes further back. Use these for figures that mean nothing when a model is alone, such as its coverage.
    """

    name: str
    lists: CompactedLists
    limits: ModelAudit
    depth_limit: float
    profile: ModelProfile | None
    has_other_models: bool
    baselines: list[Baseline]
    baselines_with_other_models: list[Baseline]

    @property
    def previous_night(self) -> Baseline | None:
        """The baseline that is of an earlier night, if there is one."""
        return next((baseline for baseline in self.baselines if not baseline.is_same_night), None)

    def build_result(
        self, check_name: str, *, passed: bool, finding: str, advice: str | None = None, setting: str | None = None
    ) -> CheckResult:
        """Build the result of a check of this model. A failure also gets the advice, the dump's path and the setting.

        Args:
            check_name: The name under which the result is stored in the manifest.
            passed: Whether the model passed.
            finding: One or more whole sentences that start with the model's name and give the figures.
            advice: A sentence that says what to do if the check failed.
            setting: The field of `limits` that relaxes the check, if there is one.
        """
        sentences = [finding]
        if not passed:
            if advice:
                sentences.append(advice)
            sentences.append(f"The dump is at {self.lists.inputs.path}.")
            if setting:
                # YAML writes booleans in lower case.
                value = str(getattr(self.limits, setting)).lower()
                sentences.append(f"The setting for this check is `audit.{setting}: {value}`.")
        return CheckResult(name=check_name, passed=passed, finding=" ".join(sentences), model=self.name)
