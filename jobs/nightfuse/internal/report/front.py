"""A table's front page: what is live, what needs attention, what is drifting, and the releases."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from functools import partial
from statistics import fmean
from typing import Any

from nightfuse.errors import NightfuseError
from nightfuse.internal import sinks
from nightfuse.internal.analysis.evaluate import FUSED_SYSTEM, RERANKED_SYSTEM
from nightfuse.internal.config.schema import Config, ModelAudit
from nightfuse.internal.release import catalog
from nightfuse.internal.release.catalog import ReleaseInfo
from nightfuse.internal.release.incidents import IncidentKind
from nightfuse.internal.release.status import Status, read_status
from nightfuse.internal.report.charts import Chart, chart
from nightfuse.internal.store.history import ReleaseState
from nightfuse.internal.store.manifest import Manifest
from nightfuse.internal.store.records import now
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.takedowns import checks

NIGHTS = 45
_NEXT_STEPS = {
    IncidentKind.HELD: "Mend the dump and clear the task audit. If this is as intended, trigger the night with Skip the audit.",
    IncidentKind.LATE: "Ask its producer. Once the dump is there, clear the failed task or trigger the night.",
    IncidentKind.FAILED: "Read the failed task's log, mend the cause and clear the task.",
    IncidentKind.DEGRADED: "Trigger the night again once the model's dump is there and sound.",
}


@dataclass(frozen=True)
class Concern:
    title: str
    reason: str
    next_step: str
    release: Manifest | None = None
    is_grave: bool = True


def build_front_context(snapshot: Snapshot, config: Config, before: date | None) -> dict[str, Any]:
    """Of the `NIGHTS` nights before a date, so that its cost does not grow with the store."""
    nights = snapshot.store.nights()
    earlier = [night for night in nights if before is None or night < before]
    shown, later = earlier[-NIGHTS:], nights[len(earlier) :]
    releases, found, live = catalog.list_releases_of_nights(snapshot, shown), None, None
    try:
        found = read_status(snapshot, config.schedule)
        live = catalog.find_release(snapshot, None) if found.live_night else None
        concerns = list(_concerns(snapshot, config, found, live, releases))
    except NightfuseError as error:
        concerns = [Concern("The live night cannot be read", str(error), "Run nightfuse verify.")]
    drawn = _one_a_night(releases)
    return {
        "status": found,
        "live": live,
        "concerns": concerns,
        "blocks": len(snapshot.block_list.active) if live else 0,
        "charts": list(filter(None, _of_table(drawn))),
        "model_charts": _of_models(drawn, config),
        "releases": releases,
        "older": shown[0] if len(earlier) > NIGHTS else None,
        "has_newer": bool(later),
        "newer": later[NIGHTS] if len(later) > NIGHTS else None,
        "now": now(),
    }


def _concerns(
    snapshot: Snapshot, config: Config, found: Status, live: Manifest | None, releases: list[ReleaseInfo]
) -> Iterator[Concern]:
    for trouble in reversed(found.troubles):
        if not (trouble.kind is IncidentKind.DEGRADED and trouble.night == found.live_night):
            held = (one.manifest for one in releases if one.night == trouble.night and one.state == ReleaseState.HELD)
            release = next(held, None) if trouble.kind is IncidentKind.HELD else None
            title = f"The night {trouble.night} {'has' if trouble.kind is IncidentKind.FAILED else 'is'} {trouble.kind}"
            reason = "\n".join(release.why_held) if release else trouble.cause
            yield Concern(title, reason, _NEXT_STEPS[trouble.kind], release, trouble.kind is not IncidentKind.DEGRADED)
    if found.is_stale and not any(trouble.night >= found.due_night for trouble in found.troubles):
        reason = f"The night {found.due_night} is due, and no run of it has reported a fault."
        title = "The table is stale" if live else "Nothing is published"
        yield Concern(
            title, reason, "See that the DAG is not paused and that its run is not stuck, or trigger the night."
        )
    if live and live.degraded:
        reason = "\n".join(f"{name} is left out: {live.models[name].absent}" for name in live.missing_models)
        yield Concern("The live release is degraded", reason, _NEXT_STEPS[IncidentKind.DEGRADED], live, is_grave=False)
    if live and (failed := [check.finding for check in live.checks if not check.passed]):
        advice = "If that was not meant, run nightfuse rollback."
        yield Concern("The live release was published past its audit", "\n".join(failed), advice, live, is_grave=False)
    if live and (lost := snapshot.store.find_missing(map(snapshot.store.data_file, live.files))):
        yield Concern("The live release is damaged", f"{lost[0]} is missing or cut.", "Run nightfuse verify --repair.")
    for reason in sinks.behind(snapshot, config):
        yield Concern("A sink is behind", reason, "Bring it back, then clear the task sync or run nightfuse sync.")
    altered = [one for one in releases if one.problem]
    for night in checks.find_nights_with_restored_blocks(snapshot, sorted({one.night for one in releases})):
        yield Concern(
            f"A blocked document is back in {night}",
            "Another writer has restored it.",
            "Run nightfuse verify --repair.",
        )
    for one in altered:
        yield Concern(
            f"The night {one.night} is not as published", str(one.problem), "Run nightfuse verify.", one.manifest, False
        )


def _one_a_night(releases: list[ReleaseInfo]) -> list[Manifest]:
    """Each night's current release, or else its latest held one. Oldest first."""
    chosen: dict[date, Manifest] = {}
    for states in ([ReleaseState.HELD], [ReleaseState.EXPIRED], [ReleaseState.CURRENT, ReleaseState.LIVE]):
        chosen |= {one.night: one.manifest for one in reversed(releases) if one.manifest and one.state in states}
    return [chosen[night] for night in sorted(chosen)]


def _quality(measure: str, release: Manifest) -> float | None:
    systems = release.quality or {}
    return systems.get(RERANKED_SYSTEM, systems.get(FUSED_SYSTEM, {})).get(measure)


def _count(value: float) -> str:
    size, unit = next(
        (size, unit) for size, unit in ((1e9, "G"), (1e6, "M"), (1e3, "k"), (1, "")) if value >= size or size == 1
    )
    return f"{value / size:.3g}{unit}" if unit and value / size < 999.5 else f"{value / size:.0f}{unit}"


def _of_table(releases: list[Manifest]) -> list[Chart | None]:
    charts = []
    if judged := [release for release in releases if release.quality]:
        measure, is_models = next(iter((judged[-1].quality or {})[FUSED_SYSTEM])), judged[-1].model_labelled
        alike = [release for release in releases if release.model_labelled == is_models]
        charts.append(
            chart(measure + ", model-labelled" * is_models, alike, partial(_quality, measure), "{:.3f}".format)
        )
    return [
        *charts,
        chart("Top 10: new that night", releases, lambda release: release.churn, "{:.1%}".format),
        chart("Rows", releases, lambda release: release.rows, _count),
        chart(
            "Jobs' run time", releases, lambda one: sum(used.seconds for used in one.usage.values()), "{:,.1f} s".format
        ),
    ]


def _of_models(releases: list[Manifest], config: Config) -> dict[str, list[Chart]]:
    found = {}
    for name, model in config.models.items():
        charts = _of_model(releases, name, ModelAudit(**config.audit.limits_for(model.audit)))
        found[name] = list(filter(None, charts))
    return {name: charts for name, charts in found.items() if charts}


def _of_model(releases: list[Manifest], name: str, limits: ModelAudit) -> list[Chart | None]:
    def agreement(release: Manifest) -> float | None:
        profile = member.profile if (member := release.models.get(name)) else None
        return fmean(profile.agreement.values()) if profile and profile.agreement else None

    def coverage(release: Manifest) -> float | None:
        member = release.models.get(name)
        return min(member.profile.coverage, 1) if member and member.profile else 0 if member and member.absent else None

    percent = "{:.1%}".format
    return [
        chart(
            f"{name}: coverage",
            releases,
            coverage,
            percent,
            lambda before: max(limits.min_coverage, (before or 0) - limits.max_coverage_drop),
        ),
        chart(
            f"{name}: agreement",
            releases,
            agreement,
            percent,
            lambda before: before and before * limits.min_agreement_ratio,
        ),
    ]
