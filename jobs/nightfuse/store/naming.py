"""A store belongs to one table, and refuses the config of another."""

from uuid import uuid4

from pydantic import Field

from nightfuse.config.project import Config
from nightfuse.errors import DamagedError, NightfuseError
from nightfuse.store.records import Record
from nightfuse.store.store import RecordFile, Store


class TableName(Record):
    name: str | None
    id: str = Field(default_factory=lambda: uuid4().hex[:16])
    """By which a sink knows its store."""


def record_of(store: Store) -> RecordFile[TableName]:
    return RecordFile(store, store.name_record(), TableName, is_kept_twice=True)


def called(name: str | None) -> str:
    return f"the table {name!r}" if name else "the table without a name"


def require(store: Store, name: str | None) -> None:
    """A store of format 1 has no record, and so holds the table without a name."""
    if name and not record_of(store).find_sound() and store.exists(store.name_record()):
        advice = " If the store is this config's, run `nightfuse adopt`."
        raise DamagedError(f"{store.locate(store.name_record())}, which names the table, is damaged.", advice)
    known = record_of(store).find_sound() or (TableName(name=None) if name and store.has_history() else None)
    if known and known.name != name:
        raise NightfuseError(
            f"{store.root} holds {called(known.name)}, and this config is for {called(name)}. Give each table a "
            "`store` of its own. If it is the same table under a new name, run `nightfuse adopt`."
        )


def claim(store: Store, name: str | None) -> TableName:
    """Before anything is written."""
    require(store, name)
    return record_of(store).find_sound() or adopt(store, name)


def adopt(store: Store, name: str | None) -> TableName:
    record = (record_of(store).find_sound() or TableName(name=name)).model_copy(update={"name": name})
    record_of(store).save(record)
    return record


def require_existing(store: Store) -> None:
    """What is recorded in place of a store that is not mounted would be lost."""
    if not (store.exists(store.name_record()) or store.exists(store.delta_log())):
        raise NightfuseError(
            f"There is no store at {store.root}, so nothing is changed. Is it mounted? If it is yet to have its first "
            "run, start it with `nightfuse adopt`."
        )


def store_of(config: Config) -> Store:
    store = Store(config.store)
    require(store, config.name)
    return store
