"""`nightfuse status`."""

from typer import Exit

from nightfuse.cli import options, output


def status(config: options.ConfigFile = None, json: options.Json = False) -> None:
    """Show the live night, its age and what went wrong since. Exits with 1 if anything needs attention."""
    from nightfuse.internal import sinks
    from nightfuse.internal.config.loading import load_config
    from nightfuse.internal.release.status import read_status
    from nightfuse.internal.store.records import now
    from nightfuse.internal.store.table import Snapshot
    from nightfuse.internal.takedowns import checks

    snapshot, loaded = Snapshot(options.store_of(config)), load_config(config)
    found, problems = read_status(snapshot, loaded.schedule), list(sinks.behind(snapshot, loaded))
    problems += [
        f"Another writer has put a blocked document back into {night}. Run `nightfuse verify --repair`."
        for night in checks.find_nights_with_restored_blocks(snapshot)
    ]
    hours = found.published_at and (now() - found.published_at).total_seconds() / 3600
    if json:
        verdicts = {
            "age_hours": hours,
            "stale": found.is_stale,
            "degraded": bool(found.missing_models),
            "problems": problems,
        }
        output.as_json(vars(found) | verdicts | {"troubles": [one.model_dump(mode="json") for one in found.troubles]})
    else:
        live = (
            f"The live night is {found.live_night}, release {found.release_id}, published {hours or 0:.1f} hours ago."
        )
        output.line(live if found.live_night else "Nothing is published.")
        if found.is_stale:
            output.line(f"The table is stale: {found.due_night} is due.")
        if found.missing_models:
            output.line(f"The table is degraded: it lacks {', '.join(found.missing_models)}.")
        for problem in problems:
            output.line(problem)
        for trouble in found.troubles:
            output.line(f"{trouble.at:%Y-%m-%d %H:%M} UTC, night {trouble.night}, {trouble.kind}: {trouble.cause}")
    raise Exit(1 if found.is_stale or found.missing_models or problems else 0)
