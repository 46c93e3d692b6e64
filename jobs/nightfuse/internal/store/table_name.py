"""A store belongs to one table, and refuses the config of another."""

from uuid import uuid4

from pydantic import Field

from nightfuse.errors import DamagedError, NightfuseError
from nightfuse.internal.config.schema import Config
from nightfuse.internal.store.folder import RecordFile
from nightfuse.internal.store.records import Record
from nightfuse.internal.store.store import Store


class TableName(Record):
    name: str | None
    id: str = Field(default_factory=lambda: uuid4().hex[:16])
    """By which a sink knows its store."""


def record_file(store: Store) -> RecordFile[TableName]:
    return RecordFile(store, store.table_name_file(), TableName, has_backup=True)


def describe_table(name: str | None) -> str:
    return f"the table {name!r}" if name else "the table without a name"


def require_same_table(store: Store, name: str | None) -> None:
    """A store that has releases but no such record holds the table without a name."""
    if name and not record_file(store).find_intact() and store.exists(store.table_name_file()):
        advice = " If the store is this config's, run `nightfuse adopt`."
        raise DamagedError(f"{store.locate(store.table_name_file())}, which names the table, is damaged.", advice)
    known = record_file(store).find_intact() or (TableName(name=None) if name and store.has_history() else None)
    if known and known.name != name:
        raise NightfuseError(
            f"{store.root} holds {describe_table(known.name)}, and this config is for {describe_table(name)}. "
            "Give each table a `store` of its own. If it is the same table under a new name, run `nightfuse adopt`."
        )


def claim_store(store: Store, name: str | None) -> TableName:
    """Before anything is written."""
    require_same_table(store, name)
    return record_file(store).find_intact() or adopt_store(store, name)


def adopt_store(store: Store, name: str | None) -> TableName:
    record = (record_file(store).find_intact() or TableName(name=name)).model_copy(update={"name": name})
    record_file(store).save(record)
    return record


def require_store_exists(store: Store) -> None:
    """What is recorded in place of a store that is not mounted would be lost."""
    if not (store.exists(store.table_name_file()) or store.exists(store.delta_log())):
        raise NightfuseError(
            f"There is no store at {store.root}, so nothing is changed. Is it mounted? If it is yet to have its first "
            "run, start it with `nightfuse adopt`."
        )


def open_store(config: Config) -> Store:
    store = Store(config.store)
    require_same_table(store, config.name)
    return store
