"""`nightfuse releases`, `rollback`, `sync`, `adopt` and `vacuum`."""

from typing import Annotated

from typer import Exit, Option

from nightfuse.cli import options, output
from nightfuse.errors import NightfuseError


def releases(
    night: Annotated[str | None, Option(metavar="YYYY-MM-DD", help="Default: all nights.")] = None,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """List the releases and their states, newest first."""
    from nightfuse.internal.config.loading import parse_night
    from nightfuse.internal.release import catalog
    from nightfuse.internal.store.table import Snapshot

    found = catalog.list_releases(Snapshot(options.store_of(config)), parse_night(night) if night else None)
    if json:
        output.as_json(
            [vars(one) | {"manifest": one.manifest and one.manifest.model_dump(mode="json")} for one in found]
        )
    elif not found:
        output.say("There are no releases yet. Publish a night with `nightfuse run`.")
    else:
        rows = []
        for one in found:
            counts = [f"{one.manifest.queries:,}", f"{one.manifest.rows:,}"] if one.manifest else [None, None]
            notes = "; ".join(one.notes)
            rows.append([one.night, one.release_id, one.state, f"{one.at:%Y-%m-%d %H:%M}", *counts, notes])
        output.table(["night", "release", "state", "time (UTC)", "queries", "rows", "notes"], rows)


def rollback(
    night: Annotated[str, Option(metavar="YYYY-MM-DD")],
    withdraw: Annotated[bool, Option("--withdraw", help="Take the night out of the table instead.")] = False,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Restore a night's previous release, or withdraw the night if it has none."""
    from nightfuse.internal.config.loading import load_config, parse_night
    from nightfuse.internal.release.rollback import rollback
    from nightfuse.internal.stages import sync
    from nightfuse.internal.store.table import Snapshot

    loaded, store, day = load_config(config), options.store_of(config), parse_night(night)
    undone, restored = rollback(store, day, withdraw)
    # From here on nothing may fail the command: a script that ran it again would roll back a second release.
    live, sink_failure = None, None
    try:
        live = Snapshot(store).live_night
        sync.after_command(loaded)
    except (NightfuseError, OSError) as error:
        sink_failure = options.spelled(error)
    if json:
        ids = {"rolled_back": undone.release_id, "release_id": restored and restored.release_id}
        output.as_json({"night": day, **ids, "live_night": live, "sink_failure": sink_failure})
    else:
        now = f"Release {restored.release_id} is current again" if restored else "The night is withdrawn"
        output.line(f"Rolled back {undone.release_id} of {day}. {now}. The live night is {live or 'none'}.")
    if sink_failure:
        output.say(f"warning: The rollback is done, so do not run it again. {sink_failure}")


def sync(
    force: Annotated[bool, Option("--force", help="Load it anew, even over another store's.")] = False,
    config: options.ConfigFile = None,
) -> None:
    """Load the live release into the sinks that lack it."""
    from nightfuse.internal.config.loading import load_config
    from nightfuse.internal.stages import sync

    loaded = load_config(config)
    if not loaded.sinks.configured:
        raise NightfuseError("There is no sink. Add one, as in `sinks: {postgres: {url_variable: NAME}}`.")
    with output.progress("loading"):
        sync.work(loaded, force)


def adopt(config: options.ConfigFile = None) -> None:
    """Give the store this config's `name`, as after renaming a table."""
    from nightfuse.internal.config.loading import load_config
    from nightfuse.internal.store import table_name
    from nightfuse.internal.store.store import Store

    loaded = load_config(config)
    before = table_name.record_file(Store(loaded.store)).find_intact()
    table_name.adopt_store(Store(loaded.store), loaded.name)
    output.line(f"{loaded.store} holds {table_name.describe_table(loaded.name)}.")
    if before and before.name != loaded.name:
        output.line(
            f"It held {table_name.describe_table(before.name)}, whose config and DAGs it now refuses. Remove those with "
            "`nightfuse airflow uninstall --name`, and run `nightfuse airflow install`."
        )


def vacuum(
    keep_days: Annotated[float | None, Option(help="Default: the config's, or 14.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only list what would go.")] = False,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Remove superseded, held and abandoned files."""
    from nightfuse.internal.config.loading import load_config
    from nightfuse.internal.config.schema import Retention
    from nightfuse.internal.release.vacuum import vacuum

    loaded = load_config(config)
    retention = Retention.parse(loaded.retention.model_dump() | options.given(keep_days=keep_days), "vacuum")
    removed = vacuum(options.store_of(config), retention, dry_run)
    if json:
        output.as_json(vars(removed))
    elif dry_run:
        for name in removed.files:
            output.line(name)
    raise Exit(1 if removed.damaged else 0)
