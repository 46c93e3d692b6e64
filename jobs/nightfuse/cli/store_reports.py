"""The commands that report on the store without changing it: `status`, `releases` and `diff`.

They call the `Project` methods of the same names, and print the results.
"""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from nightfuse.cli import options, output
from nightfuse.errors import NightfuseError
from nightfuse.internal.suggested_commands import add_config_option

if TYPE_CHECKING:
    from nightfuse.internal.config.schema import Config
    from nightfuse.results import ReleaseDiff, ReleaseInfo, Status


def status(config: options.ConfigFile = None, json: options.Json = False) -> None:
    """Show the live night, its age and what has gone wrong since.

    This is meant for monitors too. The exit code is 1 if a night is overdue, the live release is missing a model, a
    sink such as PostgreSQL is behind, or another writer has put a blocked document back. A model that is
    slowly decaying gets a warning, which does not change the exit code.
    """
    project = options.load_project(config)
    result = project.status()
    if json:
        output.print_json(result)
    else:
        for line in _describe_status(result, project.config):
            output.print_line(add_config_option(line, str(config) if config else None))
    if result.needs_attention:
        raise Exit(1)


def _describe_status(result: "Status", config: "Config") -> list[str]:
    from nightfuse.internal.operations.status import advise_on_withdrawn_night

    lines = []
    if result.live_night:
        lines.append(
            f"The live night is {result.live_night}. Its release {result.release_id} was published "
            f"{result.age_hours or 0:.1f} hours ago."
        )
    else:
        lines.append("Nothing is published.")
    if result.stale:
        lines.append(f"The table is stale: {result.due_night} should have been published by now.")
    for night in result.withdrawn_nights:
        lines.append(f"The night {night} was withdrawn. {advise_on_withdrawn_night(night, result, config)}")
    if result.missing_models:
        lines.append(f"The table is degraded: it was fused without {', '.join(result.missing_models)}.")
    if result.forced:
        lines.append(f"The release was forced past the audit: {result.forced_reason}")
    for finding in result.failed_checks:
        lines.append(f"  - {finding}")
    for decay in result.decays:
        lines.append(f"{decay.title}. {decay.finding}")
    for problem in result.problems:
        lines.append(problem)
    for incident in result.troubles:
        lines.append(f"{incident.at:%Y-%m-%d %H:%M} UTC, night {incident.night}, {incident.kind}: {incident.cause}")
    return lines


def releases(
    night: Annotated[
        str | None, Option(metavar="YYYY-MM-DD", help="List only this night's releases. The default is all nights.")
    ] = None,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """List the releases and their states, newest first.

    A release is one version of a night's rankings. The list includes dry runs, and releases that were replaced, rolled
    back or held by the audit. A release that was held and later published appears once for each of those events.
    Commands such as `show`, `explain` and `diff` accept a release's id in place of a night.
    """
    results = options.load_project(config).releases(night or None)
    if json:
        output.print_json(results)
    elif results:
        header = ["night", "release", "state", "time (UTC)", "queries", "rows", "notes"]
        output.print_table(header, map(_format_release, results))
    else:
        output.print_message("There are no releases yet. Publish a night with `nightfuse run`.")


def _format_release(release: "ReleaseInfo") -> list[object]:
    manifest = release.manifest
    queries = f"{manifest.queries:,}" if manifest else None
    rows = f"{manifest.rows:,}" if manifest else None
    time = f"{release.at:%Y-%m-%d %H:%M}"
    return [release.night, release.release_id, release.state, time, queries, rows, "; ".join(release.notes)]


def diff(
    names: Annotated[
        list[str] | None,
        Argument(
            metavar="[OLD] [NEW]",
            help="The nights or release ids to compare. A single one is NEW, unless `--night` or `--dry-run` chooses "
            "that. By default, NEW is the live release and OLD is the release before NEW.",
        ),
    ] = None,
    night: Annotated[str | None, Option(metavar="YYYY-MM-DD", help="Take this night's release as NEW.")] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Take the latest dry run as NEW. With `--night`, take that night's latest.")
    ] = False,
    against: Annotated[
        str | None,
        Option(
            metavar="STORE",
            help="Look for OLD in another store, given by its location or its config file. OLD then defaults to that "
            "store's live release.",
        ),
    ] = None,
    qrels: options.Qrels = None,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Compare two releases.

    This shows which settings and inputs differ, and how much the queries' top 10s changed. With relevance judgements,
    it also says whether the new release is better. For example, to preview a change of weights:

        nightfuse run --dry-run --weight e5=2
        nightfuse diff --dry-run
    """
    old, new = _parse_old_and_new(names or [], night, dry_run)
    with options.load_project_with_progress(config, "Comparing") as project:
        result = project.diff(old, new, dry_run=dry_run, against=against, qrels=qrels)
    if json:
        output.print_json(result)
    else:
        _print_diff(result)


def _parse_old_and_new(names: list[str], night: str | None, dry_run: bool) -> tuple[str | None, str | None]:
    """Return the names of the old and the new release, with None for one that is left to its default."""
    if night or dry_run or not names:
        old_names = names
        new = night
    else:
        *old_names, new = names
    if len(old_names) > 1:
        raise NightfuseError("Name at most two releases. --night and --dry-run count as naming the new one.")
    return old_names[0] if old_names else None, new


def _print_diff(result: "ReleaseDiff") -> None:
    old = f"{result.old.release_id} ({result.old.night})"
    new = f"{result.new.release_id} ({result.new.night})"
    output.print_line(f"These are the changes from release {old} to {new}.")
    _print_changes("settings", result.settings)
    _print_changes("inputs", result.inputs)
    if result.quality:
        output.print_line(result.quality.sentence("The new release"))
    output.print_line(
        f"{result.common_queries:,} queries are in both releases, {result.queries_added:,} are new and "
        f"{result.queries_removed:,} are gone."
    )
    if result.mean_churn is not None:
        output.print_line(
            f"The top 10 changed for {result.queries_changed:,} queries, and {result.new_top_hit:,} have another first "
            f"hit. On average, {result.mean_churn:.1%} of a top 10 is new."
        )
    if result.moved_most:
        output.print_line()
        rows = [[query.query_id, f"{query.churn:.0%}", query.displacement] for query in result.moved_most]
        output.print_table(["moved most", "new in top 10", "places moved"], rows)
    if result.quality:
        output.print_query_differences(["won most", "new", "old"], result.quality.best)
        output.print_query_differences(["lost most", "new", "old"], result.quality.worst)


def _print_changes(subject: str, changes: dict[str, tuple[Any, Any]]) -> None:
    output.print_line(f"These {subject} differ:" if changes else f"The {subject} are the same.")
    for name, (before, after) in changes.items():
        output.print_line(f"  {name}: {before} -> {after}")
