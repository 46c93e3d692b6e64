"""`nightfuse status`."""

from typer import Exit

from nightfuse.cli import options, output


def status(config: options.ConfigFile = None, json: options.Json = False) -> None:
    """Show the live night and what went wrong since. Exits with 1 if it is stale or degraded, or a sink behind."""
    from nightfuse.config.loading import load
    from nightfuse.release.status import status
    from nightfuse.store.records import now

    loaded = load(config)
    found = status(options.store_of(config), loaded.schedule, loaded.sinks.configured)
    hours = found.published_at and (now() - found.published_at).total_seconds() / 3600
    if json:
        verdicts = {"age_hours": hours, "stale": found.is_stale, "degraded": bool(found.missing_models)}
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
        for cause in found.unsynced:
            output.line(cause)
        for trouble in found.troubles:
            output.line(f"{trouble.at:%Y-%m-%d %H:%M} UTC, night {trouble.night}, {trouble.kind}: {trouble.cause}")
    raise Exit(1 if found.is_stale or found.missing_models or found.unsynced else 0)
