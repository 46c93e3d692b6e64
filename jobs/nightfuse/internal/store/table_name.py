"""Record which table a store belongs to, and refuse the config of any other table.

If two configs named the same store by mistake, each would replace the other's nights. So the first run saves its
config's `name` in the store's `table.json`, and later commands compare their own with it. A config need not have a
name, and None is then compared like any other name. `nightfuse adopt` changes the recorded name on purpose.
"""

from uuid import uuid4

from pydantic import Field

from nightfuse.errors import DamagedError, NightfuseError
from nightfuse.internal.config.schema import Config
from nightfuse.internal.store.folder import RecordFile
from nightfuse.internal.store.records import Record
from nightfuse.internal.store.store import Store


class TableName(Record):
    """The identity of a store's table.

    Attributes:
        name: The `name` in the table's config, or None if it has none.
        id: A random id, by which a sink, such as PostgreSQL, recognises the store that it was filled from. It survives
            a change of name.
    """

    name: str | None
    id: str = Field(default_factory=lambda: uuid4().hex[:16])


def open_store(config: Config) -> Store:
    """Return a config's store, which need not exist yet. It raises the errors of `require_same_table`."""
    store = Store(config.store)
    require_same_table(store, config.name)
    return store


def require_same_table(store: Store, name: str | None) -> TableName | None:
    """Check that a store belongs to the table of this name, or to no table yet, and return any record of it.

    Raises:
        NightfuseError: The store belongs to another table.
        DamagedError: A name is given, and the record to compare it with is damaged.
    """
    stored_record = record = record_file(store).find_intact()
    if record is None and name:
        if store.exists(store.table_name_file()):
            raise DamagedError(
                f"{store.locate(store.table_name_file())}, which names the table, is damaged.",
                " If the store belongs to this config, run `nightfuse adopt`.",
            )
        if store.has_history():
            # A store that has releases but no record of a name belongs to the table without a name.
            record = TableName(name=None)
    if record and record.name != name:
        raise NightfuseError(
            f"{store.root} holds {describe_table(record.name)}, and this config is for {describe_table(name)}. "
            "Give each table a `store` of its own. If it is the same table under a new name, run `nightfuse adopt`."
        )
    return stored_record


def claim_store(store: Store, name: str | None) -> TableName:
    """Return a store's record, and save one with this name if it has none. Call this before writing anything else.

    It raises the errors of `require_same_table`.
    """
    return require_same_table(store, name) or adopt_store(store, name)


def adopt_store(store: Store, name: str | None) -> TableName:
    """Record that a store belongs to the table of this name, whichever it belonged to before, and return the record."""
    old_record = record_file(store).find_intact()
    record = old_record.model_copy(update={"name": name}) if old_record else TableName(name=name)
    record_file(store).save(record)
    return record


def require_store_exists(store: Store) -> None:
    """Raise a NightfuseError if there is no store at this location.

    The store may be on a volume that is not mounted. Whatever was written to the empty mount point would then be lost.
    """
    if not (store.exists(store.table_name_file()) or store.exists(store.delta_log())):
        raise NightfuseError(
            f"There is no store at {store.root}, so nothing is changed. Is it mounted? If it is new and has had no run "
            "yet, create it with `nightfuse adopt`."
        )


def record_file(store: Store) -> RecordFile[TableName]:
    """Return the file that says which table a store belongs to."""
    return RecordFile(store, store.table_name_file(), TableName, has_backup=True)


def describe_table(name: str | None) -> str:
    """Return a phrase for a message, such as "the table 'products'"."""
    return f"the table {name!r}" if name else "the table without a name"
