"""The sync stage loads the live release into the sinks. If it fails, the release stays published."""

from contextlib import suppress

from nightfuse.errors import NightfuseError, SinkError
from nightfuse.internal.config.schema import Config
from nightfuse.internal.stages import alert
from nightfuse.internal.store.records import now
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.store.table_name import open_store


def work(config: Config, force: bool = False) -> None:
    """Bring every configured sink up to date.

    Args:
        config: The project's config.
        force: Whether to load a sink even if it is up to date or belongs to another store.

    Raises:
        SinkError: At least one sink is not up to date.
    """
    if config.sinks.configured:
        from nightfuse.internal import sinks

        sinks.sync(open_store(config), config, anew=force, takes_over=force)


def after_command(config: Config) -> None:
    """Sync after a command, and send an alert on failure. In the DAG, a later task sends that alert instead.

    Raises:
        SinkError: At least one sink is not up to date.
    """
    try:
        work(config)
    except SinkError as error:
        night = config.schedule.night_at(now())
        with suppress(NightfuseError):  # The sync may have failed because the table cannot be read.
            night = Snapshot(open_store(config)).live_night or night
        alert.send(config.alerts, config.name, alert.build_incident(night, error))
        raise
