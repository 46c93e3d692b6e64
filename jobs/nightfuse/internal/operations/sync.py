"""Bring the sinks up to date with the table. A sink that fails undoes nothing in the table.

A sink is another system, such as PostgreSQL, with a copy of the live release, which is the newest night's rankings.
`Project.sync` calls this module, and so do runs, rollbacks and blocks after they change the Delta table.
"""

from contextlib import suppress

from nightfuse.errors import NightfuseError, SinkError
from nightfuse.internal.config.schema import Config
from nightfuse.internal.stages import alert
from nightfuse.internal.store.records import now
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.store.table_name import open_store


def sync(config: Config, force: bool = False, send_alert: bool = False) -> None:
    """Load the live release into each sink that is out of date.

    Args:
        config: The project's settings.
        force: Load it even if the sink is up to date, or was filled from another store.
        send_alert: Tell the webhook if a sink fails.

    Raises:
        SinkError: A sink could not be loaded.
    """
    if not config.sinks.configured:
        return
    from nightfuse.internal import sinks  # A project without sinks need not load the code for reading releases.

    store = open_store(config)
    try:
        sinks.sync(store, config, even_if_up_to_date=force, overwrite_other_store=force)
    except SinkError as error:
        if send_alert:
            night = config.schedule.night_at(now())
            with suppress(NightfuseError):  # The sync may have failed because the table cannot be read.
                night = Snapshot(store).live_night or night
            alert.send(config.alerts, config.name, alert.build_incident(night, error))
        raise


def sync_after(config: Config, result: object, send_alert: bool = True) -> None:
    """Sync the sinks after an operation has changed the table.

    Args:
        config: The project's settings.
        result: What the operation is about to return.
        send_alert: Tell the webhook if a sink fails.

    Raises:
        SinkError: A sink could not be loaded. The error carries `result`, so that the caller does not lose it.
    """
    try:
        sync(config, send_alert=send_alert)
    except SinkError as error:
        error.result = result
        raise
