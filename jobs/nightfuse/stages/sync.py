"""Bring the sinks up to the table. A failure here undoes no publish."""

from nightfuse.config.project import Config
from nightfuse.errors import SinkError
from nightfuse.stages import alert
from nightfuse.store.naming import store_of
from nightfuse.store.records import now
from nightfuse.store.table import Snapshot


def work(config: Config, force: bool = False) -> None:
    if config.sinks.configured:
        from nightfuse import sinks

        sinks.sync(store_of(config), config, anew=force, takes_over=force)


def after_command(config: Config) -> None:
    """Outside a run of the DAG, no later task would send the alert."""
    try:
        work(config)
    except SinkError as error:
        night = Snapshot(store_of(config)).live_night or config.schedule.night_of(now())
        alert.send(config.alerts, config.name, alert.trouble_of(night, error))
        raise
