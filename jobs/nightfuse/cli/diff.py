"""`nightfuse diff`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from nightfuse.cli import options, output, quality
from nightfuse.errors import NightfuseError

if TYPE_CHECKING:
    from nightfuse.internal.analysis.diff import RankingChurn, ReleaseInStore


def diff(
    names: Annotated[
        list[str] | None,
        Argument(metavar="[OLD] [NEW]", help="Nights or release ids. Default: the live release and the one before it."),
    ] = None,
    night: options.Night = None,
    dry_run: Annotated[bool, Option("--dry-run", help="NEW is the latest dry run, of --night or of any.")] = False,
    against: Annotated[
        str | None, Option(metavar="STORE", help="OLD is in this store, or this config's. Default there: the live one.")
    ] = None,
    qrels: quality.QrelsFile = None,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Compare two releases: settings, inputs, the top 10 and, with judgements, their quality."""
    from nightfuse.internal.analysis import diff
    from nightfuse.internal.config.loading import load_config

    old, new = _sides(names or [], night, dry_run, against, config)
    settings = diff.find_changes(diff.describe_settings(old.release), diff.describe_settings(new.release))
    inputs = diff.find_changes(diff.describe_inputs(old.release), diff.describe_inputs(new.release))
    with output.progress("comparing"):
        churn = diff.measure_churn(old, new)
        verdict = (
            diff.compare_quality(old, new, quality.judge_of(config, qrels=qrels))
            if qrels or load_config(config).evaluation
            else None
        )
    if json:
        ends = {
            end: {"night": one.release.night, "release_id": one.release.release_id}
            for end, one in (("old", old), ("new", new))
        }
        measured = verdict and verdict.model_dump(mode="json")
        output.as_json({**ends, "settings": settings, "inputs": inputs, **asdict(churn), "quality": measured})
        return
    output.line("From " + " to ".join(f"{one.release.release_id} ({one.release.night})" for one in (old, new)))
    for title, changes in (("Settings", settings), ("Inputs", inputs)):
        output.line(f"{title}:{'' if changes else ' the same'}")
        for name, (before, after) in changes.items():
            output.line(f"  {name}: {before} -> {after}")
    if verdict:
        output.line(verdict.sentence("The new release"))
    _describe(churn)
    if verdict:
        quality.list_queries(["won most", "new", "old"], verdict.best)
        quality.list_queries(["lost most", "new", "old"], verdict.worst)


def _sides(
    names: list[str], night: str | None, dry_run: bool, against: str | None, config: Path | None
) -> tuple["ReleaseInStore", "ReleaseInStore"]:
    from nightfuse.internal.analysis.diff import ReleaseInStore
    from nightfuse.internal.config.loading import absolute_location, parse_night
    from nightfuse.internal.release import catalog
    from nightfuse.internal.store.store import Store
    from nightfuse.internal.store.table import Snapshot

    here = there = Snapshot(options.store_of(config))
    if against:
        there = Snapshot(
            options.store_of(Path(against)) if Path(against).is_file() else Store(absolute_location(against))
        )
    if len(names) + bool(night or dry_run) > 2:
        raise NightfuseError("Name at most two releases.")
    if dry_run:
        new = catalog.find_last_dry_run(here, parse_night(night) if night else None)
    else:
        new = catalog.find_release(here, night or (names.pop() if names else None))
    old = (
        catalog.find_release(there, names[0] if names else None)
        if names or against
        else catalog.find_predecessor(here, new)
    )
    if old is None:
        raise NightfuseError(f"No release before {new.release_id} of {new.night} is kept, so there is none to compare.")
    return ReleaseInStore(there.store, old), ReleaseInStore(here.store, new)


def _describe(churn: "RankingChurn") -> None:
    output.line(
        f"Queries: {churn.common_queries:,} in both, {churn.queries_added:,} new, {churn.queries_removed:,} gone"
    )
    if churn.mean_churn is not None:
        output.line(
            f"Top 10: {churn.mean_churn:.1%} of it is new on average; it changed for {churn.queries_changed:,} "
            f"queries, and {churn.new_top_hit:,} have another first hit"
        )
    if churn.moved_most:
        output.line()
        rows = [[moved.query_id, f"{moved.churn:.0%}", moved.displacement] for moved in churn.moved_most]
        output.table(["moved most", "new in top 10", "places moved"], rows)
