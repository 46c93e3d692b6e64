"""Bring the sinks up to the table. A failure here undoes no publish."""

from nightfuse.config.project import Config
from nightfuse.errors import SinkError
from nightfuse.stages import alert
from nightfuse.store.records import now
from nightfuse.store.store import Store
from nightfuse.store.table import Snapshot


def work(config: Config) -> None:
    if config.sinks.configured:
        from nightfuse import sinks

        sinks.sync(Store(config.store), config.sinks)


def after_command(config: Config) -> None:
    """Outside a run of the DAG, no later task would send the alert."""
    try:
        work(config)
    except SinkError as error:
        night = Snapshot(Store(config.store)).live_night or config.schedule.night_of(now())
        alert.send(config.alerts, alert.trouble_of(night, error))
        raise
