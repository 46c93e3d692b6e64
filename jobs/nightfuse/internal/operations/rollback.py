"""Roll a night back in the table and then in the sinks.

This is the work of `Project.rollback`. `release.rollback` restores the night's previous rankings in the Delta table. A
sink is another system, such as PostgreSQL, with a copy of them.
"""

from dataclasses import dataclass
from datetime import date

from nightfuse.errors import NightfuseError
from nightfuse.internal.config.schema import Config
from nightfuse.internal.operations.sync import sync
from nightfuse.internal.release.rollback import rollback
from nightfuse.internal.stages import chain
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.store.table_name import open_store


@dataclass(frozen=True)
class RollbackResult:
    """What a rollback did.

    Attributes:
        night: The night that was rolled back.
        rolled_back: The id of the release that was taken out.
        release_id: The id of the release that is current now, or None if the night was withdrawn.
        live_night: The night that is live now, or None if the table is empty.
        sink_failure: Why a sink still has the release that was taken out. `Project.sync` updates the sink.
    """

    night: date
    rolled_back: str
    release_id: str | None
    live_night: date | None
    sink_failure: str | None


def roll_back(config: Config, night: date, withdraw: bool, with_sinks: bool) -> RollbackResult:
    """Roll a night back. `Project.rollback` describes the arguments and the errors."""
    store = open_store(config)
    undone, restored = rollback(store, night, withdraw)
    # From here on nothing may raise, because a caller that tried again would roll back a second release.
    live_night = None
    sink_failure = None
    try:
        snapshot = Snapshot(store)
        live_night = snapshot.live_night
        chain.warn_of_outdated_nights(snapshot, night)
        if with_sinks:
            sync(config, send_alert=True)
    except (NightfuseError, OSError) as error:
        sink_failure = str(error)
    return RollbackResult(night, undone.release_id, restored.release_id if restored else None, live_night, sink_failure)
