"""What the checks are given: `ModelCheckInput` for a check of one model, and `NightCheckInput` for one of the night.

A check sees counts and measurements, and the baseline to compare them with. It reads no dump.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa

from nightfuse.internal.audit.baseline import Baseline, Usual, find_baseline
from nightfuse.internal.audit.comparison import Comparison
from nightfuse.internal.config.audit import Audit, ModelAudit
from nightfuse.internal.store.lists import CompactedLists
from nightfuse.internal.store.manifest import CheckResult, Draft, Manifest, ModelProfile
from nightfuse.internal.store.table import Snapshot


class EarlierModel(NamedTuple):
    """A model as it was in one of the baseline's releases.

    Attributes:
        release: The release.
        lists: The record that describes the model's lists in that release.
        profile: What the audit measured of the model then, or None if the release has no such measurements.
    """

    release: Manifest
    lists: CompactedLists
    profile: ModelProfile | None

    @property
    def coverage(self) -> float | None:
        """The share of the release's queries for which the model had hits, or None if it was the only model."""
        if sum(record.summary.rows_kept > 0 for record in self.release.input_lists.values()) < 2:
            return None
        if self.profile:
            return self.profile.coverage
        return min(self.lists.summary.queries / self.release.queries, 1)

    @property
    def hits_per_query(self) -> float:
        """The mean length of the model's lists."""
        return self.lists.summary.rows_kept / self.lists.summary.queries


class ExampleQueries(NamedTuple):
    """For each of a profile's figures, the id of a sampled query that shows the problem, or None if none does."""

    uncovered: str | None = None
    shortest: str | None = None
    tied: str | None = None
    stray: str | None = None
    worst_order: str | None = None
    concentrated: str | None = None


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
        examples: Queries of that sample for the findings to name.
        samples: The sampled lists of every model that has hits tonight, including this one.
        baseline: The releases that show what is usual.
        comparisons: The sampled lists beside those of the previous night and of the baseline's oldest night.
    """

    name: str
    lists: CompactedLists
    limits: ModelAudit
    depth_limit: float
    profile: ModelProfile | None
    examples: ExampleQueries
    samples: dict[str, pa.RecordBatch]
    baseline: Baseline
    comparisons: list[Comparison]

    @property
    def other_models(self) -> set[str]:
        """The names of the other models that have hits tonight."""
        return self.samples.keys() - {self.name}

    @property
    def previous_night(self) -> EarlierModel | None:
        """The model on the last of the baseline's earlier nights on which it had hits."""
        return next(
            (earlier for earlier in self._iterate_history() if earlier.release.night < self.baseline.night), None
        )

    def find_usual(self, read_figure: Callable[[EarlierModel], float | None]) -> Usual | None:
        """Return the usual value of one of the model's figures, or None if no release in the baseline has it."""
        measurements = []
        for earlier in self._iterate_history():
            value = read_figure(earlier)
            if value is not None:
                sample_size = earlier.profile.queries if earlier.profile else earlier.lists.summary.queries
                measurements.append((earlier.release, value, sample_size))
        return self.baseline.compute_usual(measurements)

    def find_usual_in_profile(self, read_figure: Callable[[ModelProfile], float | None]) -> Usual | None:
        """Like `find_usual`, for a figure in the model's profile."""
        return self.find_usual(lambda earlier: read_figure(earlier.profile) if earlier.profile else None)

    def build_result(
        self,
        check_name: str,
        *,
        passed: bool,
        finding: str,
        example: str | None = None,
        advice: str | None = None,
        setting: str | None = None,
    ) -> CheckResult:
        """Build the result of a check of this model. `build_result` describes the arguments.

        A failure also names the dump's path.
        """
        advice = " ".join(filter(None, [advice, f"The dump is at {self.lists.inputs.path}."]))
        result = build_result(check_name, self.limits, passed, finding, example, advice, setting)
        return result.model_copy(update={"model": self.name})

    def _iterate_history(self) -> Iterator[EarlierModel]:
        for release in self.baseline.releases:
            lists_record = release.input_lists.get(self.name)
            if lists_record and lists_record.summary.rows_kept:
                yield EarlierModel(release, lists_record, release.models[self.name].profile)


@dataclass(frozen=True)
class NightCheckInput:
    """What a check knows about the night as a whole.

    Attributes:
        draft: The release, which has been fused but not published.
        limits: The `audit` settings.
        snapshot: The version of the table that the release would be published to.
    """

    draft: Draft
    limits: Audit
    snapshot: Snapshot

    @cached_property
    def baseline(self) -> Baseline:
        """The releases that show what is usual."""
        return find_baseline(self.snapshot, self.draft.night, self.draft.input_lists)


def build_result(
    check_name: str,
    limits: ModelAudit,
    passed: bool,
    finding: str,
    example: str | None = None,
    advice: str | None = None,
    setting: str | None = None,
) -> CheckResult:
    """Build the result of a check. Only a failure gets the example, the advice and the setting.

    Args:
        check_name: The name under which the result is stored in the manifest.
        limits: The settings that the check used.
        passed: Whether the check passed.
        finding: One sentence with the figures. If it is about a model, it starts with the model's name.
        example: The id of a query that shows the problem.
        advice: A sentence that gives the likely cause and what to do next.
        setting: The field of `limits` that relaxes the check, if there is one.
    """
    if passed:
        return CheckResult(name=check_name, passed=True, finding=finding)
    sentences = [finding if example is None else f"{finding.removesuffix('.')} (see the query {example!r})."]
    if advice:
        sentences.append(advice)
    if setting:
        value = getattr(limits, setting)
        # YAML writes booleans in lower case.
        written = f"audit.{setting}" if value is None else f"audit.{setting}: {str(value).lower()}"
        sentences.append(f"The setting for this check is `{written}`.")
    return CheckResult(name=check_name, passed=False, finding=" ".join(sentences))
