"""Turn a table's status into the banners on its front page, each of which says what is wrong and what to do next.

`pages.front` shows them in Airflow's UI. The status comes from `Project.status`. The live release is the newest night's
published rankings, and a held release is one that failed its audit and was not published.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from nightfuse.internal.operations.status import advise_on_withdrawn_night
from nightfuse.internal.pages.pinned_project import PinnedProject
from nightfuse.internal.store.store import Store
from nightfuse.results import Decay, Evaluation, Incident, IncidentKind, Manifest, ReleaseInfo, ReleaseState, Status

_NEXT_STEPS = {
    IncidentKind.HELD: (
        "Fix the dump, and then clear the task `audit` or run the night again. If the change is intended, trigger the "
        "night with “Skip the audit”."
    ),
    IncidentKind.LATE: "Ask the dump's producer. Once the dump is there, clear the failed task or trigger the night.",
    IncidentKind.FAILED: "Fix the cause, and then clear the failed task or trigger the night.",
    IncidentKind.DEGRADED: "Trigger the night again once the model's dump is there and valid.",
}
_REPAIR_STEP = "Run `nightfuse verify --repair`."


@dataclass(frozen=True)
class Concern:
    """One thing that needs attention.

    Attributes:
        title: What is wrong, as a short sentence without its full stop.
        reason: The details, which may take several lines.
        next_step: What the person on call should do.
        release: The release to link to, if one is involved.
        is_serious: Whether the banner has the colour of an error, and not that of a warning.
        model: The model to link to, if the concern is about one.
    """

    title: str
    reason: str
    next_step: str
    release: Manifest | None = None
    is_serious: bool = True
    model: str | None = None


def list_concerns(
    status: Status, live: Manifest | None, releases: list[ReleaseInfo], project: PinnedProject
) -> list[Concern]:
    """List what needs attention, starting with the latest incident. The list is empty if all is well.

    Args:
        status: The table's status.
        live: The live release, or None if the table is empty.
        releases: The releases on the page, newest first.
        project: The table.
    """
    concerns = []
    for incident in reversed(status.troubles):
        # A degraded live release gets its own concern below, which names the missing models.
        is_live_degraded = incident.kind is IncidentKind.DEGRADED and incident.night == status.live_night
        if not is_live_degraded:
            concerns.append(_describe_incident(incident, releases))

    for night in reversed(status.withdrawn_nights):
        reason = "A rollback took it out of the table."
        if status.live_night:
            reason += f" Services read {status.live_night} instead."
        next_step = advise_on_withdrawn_night(night, status, project.config)
        concerns.append(Concern(f"The night {night} was withdrawn", reason, next_step, is_serious=status.stale))

    explained_nights = [incident.night for incident in status.troubles] + status.withdrawn_nights
    if status.stale and not any(night >= status.due_night for night in explained_nights):
        concerns.append(
            Concern(
                title="The table is stale" if live else "Nothing is published",
                reason=f"The night {status.due_night} is due, and no run of it has reported a problem.",
                next_step="Check that the DAG is not paused and its run is not stuck, or trigger the night.",
            )
        )

    if live:
        concerns.extend(_check_live_release(live, project.snapshot.store))
    concerns.extend(map(describe_decay, status.decays))
    for problem in status.sink_problems:
        next_step = "When the sink is reachable again, clear the task `sync` or run `nightfuse sync`."
        # A sink is a copy of the live release in another system, such as PostgreSQL.
        concerns.append(Concern("A sink is behind", problem, next_step))
    for night in status.nights_with_restored_blocks:
        title = f"A blocked document is back in {night}"
        concerns.append(Concern(title, "Another writer has restored it.", _REPAIR_STEP))
    for release in releases:
        if release.problem:
            title = f"The night {release.night} is not as published"
            concerns.append(
                Concern(title, release.problem, "Run `nightfuse verify`.", release.manifest, is_serious=False)
            )
    return concerns


def describe_decay(decay: Decay) -> Concern:
    """Describe a model that is slowly getting worse."""
    next_step = (
        "Ask the model's producer what changed around that night, and whether its index is still being updated. "
        "Until that is fixed, you can lower the model's `weight`."
    )
    return Concern(decay.title, decay.finding, next_step, is_serious=False, model=decay.model)


def _describe_incident(incident: Incident, releases: list[ReleaseInfo]) -> Concern:
    """Describe a held, late, failed or degraded night. For a held one, the reason is its latest failed checks."""
    held_release = None
    if incident.kind is IncidentKind.HELD:
        night_releases = [release for release in releases if release.night == incident.night]
        held_manifests = (release.manifest for release in night_releases if release.state == ReleaseState.HELD)
        held_release = next(held_manifests, None)
    verb = "has" if incident.kind is IncidentKind.FAILED else "is"
    return Concern(
        title=f"The night {incident.night} {verb} {incident.kind}",
        reason="\n".join(held_release.why_held) if held_release else incident.cause,
        next_step=_NEXT_STEPS[incident.kind],
        release=held_release,
        is_serious=incident.kind is not IncidentKind.DEGRADED,
    )


def _check_live_release(live: Manifest, store: Store) -> Iterator[Concern]:
    """Yield a concern if the live release is degraded, failed a check, was harmed by reranking or lacks a file."""
    if live.degraded:
        reasons = [f"{model} is left out: {live.models[model].absent}" for model in live.missing_models]
        next_step = _NEXT_STEPS[IncidentKind.DEGRADED]
        yield Concern("The live release is degraded", "\n".join(reasons), next_step, live, is_serious=False)

    if live.is_forced:
        title = "The live release was forced past the audit"
        findings = [f"Reason: {live.why_forced}", *(check.finding for check in live.failed_checks)]
        next_step = f"If that was a mistake, run `nightfuse rollback --night {live.night}`."
        yield Concern(title, "\n".join(findings), next_step, live, is_serious=False)

    if live.rerank and live.evaluation:
        evaluation = Evaluation.model_validate(live.evaluation)
        if evaluation.headline.verdict == "worse":
            reason = f"Its audit found this on {live.created_at:%Y-%m-%d}: {evaluation.findings[0]}"
            next_step = "Compare the rankings on the release's page, and then change the config's section `rerank`."
            yield Concern("The reranked live release scores lower", reason, next_step, live, is_serious=False)

    # Only names and sizes are compared. `Project.verify` would read every file, which is too slow for a page.
    missing_files = store.find_missing_or_wrong_size(store.data_file(file) for file in live.files)
    if missing_files:
        yield Concern("The live release is damaged", f"{missing_files[0]} is missing or truncated.", _REPAIR_STEP)
