"""Make a store belong to a config's table.

This is the work of `Project.adopt`. A store (the folder that holds a table of rankings and its records) records the
config's `name` and refuses a config with another name, so that two tables cannot overwrite each other by mistake.
Adopting the store changes the recorded name.
"""

from dataclasses import dataclass

from nightfuse.internal.config.schema import Config
from nightfuse.internal.store import table_name
from nightfuse.internal.store.store import Store


@dataclass(frozen=True)
class AdoptResult:
    """What adopting a store changed.

    Attributes:
        store: The store's location.
        name: The table that the store belongs to now. None means the table without a name.
        previous_name: The name that the store had recorded. If it had no intact record, this equals `name`.
    """

    store: str
    name: str | None
    previous_name: str | None


def adopt_store(config: Config) -> AdoptResult:
    """Record the config's name in its store, which is created if it does not exist."""
    store = Store(config.store)
    previous = table_name.record_file(store).find_intact()
    table_name.adopt_store(store, config.name)
    return AdoptResult(config.store, config.name, previous.name if previous else config.name)
