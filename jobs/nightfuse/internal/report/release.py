"""Gather the values of a release's report, and write the report into the store as a stand-alone file.

The `report` stage writes the file, and `pages.release` shows the same values in Airflow's UI. Most of them come
straight from the manifest, the record of a release (one version of a night's rankings). This module adds what has to be
computed from stored rows: the changes since the previous release, and the overlap between the models. If those rows are
damaged, the report is still made without that part, because a damaged release is one that people need to look at.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from jinja2 import Template

from nightfuse.errors import DamagedError, NightfuseError
from nightfuse.internal.analysis import diff
from nightfuse.internal.analysis.evaluate import Evaluation
from nightfuse.internal.analysis.measures import Evaluator
from nightfuse.internal.analysis.significance import PairedComparison
from nightfuse.internal.release import catalog
from nightfuse.internal.release.catalog import ReleaseInfo
from nightfuse.internal.report.model_overlap import measure_model_overlap
from nightfuse.internal.report.rendering import create_environment
from nightfuse.internal.store.manifest import Manifest
from nightfuse.internal.store.records import now
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.texts.questions import QuestionIndex


@dataclass(frozen=True)
class ReleaseChanges:
    """How a release differs from the one before it. This is what `nightfuse diff` shows.

    Attributes:
        previous: The release that this one replaced or would replace, or else the previous night's.
        settings: The old and the new value of each setting that changed.
        inputs: The old and the new description of each dump or text file that changed.
        churn: How much the top 10s changed, or None if either release's rows are damaged.
        quality: Which release is better, or None if there are no judgements that can tell.
    """

    previous: Manifest
    settings: dict[str, tuple[Any, Any]]
    inputs: dict[str, tuple[Any, Any]]
    churn: diff.RankingChurn | None
    quality: PairedComparison | None


def write_release_report(snapshot: Snapshot, release: Manifest, evaluator: Evaluator | None = None) -> str:
    """Write a release's stand-alone report beside its manifest, replacing any earlier one.

    Args:
        snapshot: The newest version of the table in the store that holds the release.
        release: The release, which need not be published.
        evaluator: The judgements by which to compare the release with the previous one.

    Returns:
        The full path or URL of the file.
    """
    store = snapshot.store
    # `report_name` is the name that a release's HTML report is filed under. A block or a repair does not change it.
    release_info = catalog.find_by_report_name(snapshot, release.night, release.report_name)
    html = render_stand_alone(build_release_context(snapshot, release_info, evaluator))
    file_name = store.report_file(release.night, release.report_name)
    store.write_self_checked(file_name, html.encode())
    return store.locate(file_name)


def render_stand_alone(context: dict[str, Any]) -> str:
    """Return the HTML of a report without links, for the values of `build_release_context`."""
    return _load_template().render(site=None, **context)


def build_release_context(
    snapshot: Snapshot,
    release_info: ReleaseInfo,
    evaluator: Evaluator | None,
    current_evaluation: Evaluation | None = None,
) -> dict[str, Any]:
    """Return the values for the template `release.html`, whose opening comment describes them.

    Args:
        snapshot: The version of the table that gives the night's current release and the previous one.
        release_info: The release and its state. It must have a manifest.
        evaluator: The judgements by which to compare the release with the previous one.
        current_evaluation: The release's evaluation by today's judgements. Without it, the audit's is shown.
    """
    release = release_info.manifest
    assert release
    overlap = None
    damage = None
    try:
        overlap = measure_model_overlap(snapshot.store, release)
    except DamagedError as error:
        damage = str(error)
    evaluation = current_evaluation
    if evaluation is None and release.evaluation:
        evaluation = Evaluation.model_validate(release.evaluation)
    changes = _compare_with_previous(snapshot, release, evaluator)
    removed_ids = changes.churn.removed if changes and changes.churn else []
    questions = _read_questions(snapshot.store, changes.previous, removed_ids) if changes else {}
    questions |= _read_questions(snapshot.store, release, _list_named_queries(evaluation, changes))
    return {
        "release_info": release_info,
        "release": release,
        "current": catalog.find_intact_current(snapshot, release.night),
        "changes": changes,
        "overlap": overlap,
        "damage": damage,
        "evaluation": evaluation,
        "is_evaluation_current": current_evaluation is not None,
        "questions": questions,
        "now": now(),
    }


def _list_named_queries(evaluation: Evaluation | None, changes: ReleaseChanges | None) -> list[str]:
    """Return the ids of the release's own queries that the report lists."""
    differences = list(evaluation.headline.worst) if evaluation else []
    if changes and changes.quality:
        differences += changes.quality.best + changes.quality.worst
    query_ids = [difference.query_id for difference in differences]
    if changes and changes.churn:
        query_ids += [query.query_id for query in changes.churn.moved_most] + changes.churn.added
    return query_ids


def _read_questions(store: Store, release: Manifest, query_ids: Iterable[str]) -> dict[str, str]:
    """Return these queries' questions by id, as far as the release has stored them and they can be read."""
    wanted_ids = pa.array(query_ids, pa.string())
    if not release.questions or not len(wanted_ids):
        return {}
    try:
        rows = QuestionIndex.load(store, release.questions.file).rows
    except DamagedError:
        return {}
    wanted_rows = rows.filter(pc.is_in(rows["query_id"], wanted_ids))
    return {row["query_id"]: row["question"] for row in wanted_rows.to_pylist()}


def _compare_with_previous(snapshot: Snapshot, release: Manifest, evaluator: Evaluator | None) -> ReleaseChanges | None:
    """Return what changed since the previous release, or None if the store has no previous release."""
    previous = catalog.find_predecessor(snapshot, release)
    if previous is None:
        return None
    quality = None
    if evaluator:
        old = diff.ReleaseInStore(snapshot.store, previous)
        new = diff.ReleaseInStore(snapshot.store, release)
        # The comparison fails if rows are damaged, or if the judgements match no hit.
        with suppress(NightfuseError):
            quality = diff.compare_quality(old, new, evaluator)
    return ReleaseChanges(
        previous=previous,
        settings=diff.find_changes(diff.describe_settings(previous), diff.describe_settings(release)),
        inputs=diff.find_changes(diff.describe_inputs(previous), diff.describe_inputs(release)),
        churn=diff.estimate_churn(snapshot.store, previous, release),
        quality=quality,
    )


@cache
def _load_template() -> Template:
    return create_environment().get_template("release.html")
