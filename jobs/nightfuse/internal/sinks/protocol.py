"""The interface that a built-in sink implements. `custom` adapts a user's sink to it.

A *sink* is another system, such as PostgreSQL, into which a *sync* (`syncing`) copies the newest published rankings. A
sink stores a state together with its rows, by which a sync knows whether it is up to date. The state is a string made
of the id of the store, a space, and a digest of what that store served. A sink only has to give it back.
"""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Protocol

import pyarrow as pa

from nightfuse.extensions import FilteredRelease


class Sink(Protocol):
    """An open sink.

    A subclass implements the three abstract methods, and raises a `NightfuseError` for a failure that the user can
    fix. The argument `store_id` can be ignored, unless the sink needs it to find a copy that has been renamed.

    Attributes:
        is_locked: Whether other syncs have to wait while this sink is open. If they do not, each sync checks after
            writing that it has not overwritten a newer release.
    """

    is_locked: bool = False

    @abstractmethod
    def replace(self, release: FilteredRelease, state: str) -> None:
        """Replace the rows and the state, in one step for readers. If nothing is live, the release has no rows."""

    @abstractmethod
    def read_state(self, store_id: str) -> str | None:
        """Return the state that `replace` stored last, or None if there is no copy yet."""

    @abstractmethod
    def read_ids(self, store_id: str) -> Iterable[pa.RecordBatch]:
        """Yield the `doc_id` and any `chunk_id` of every hit in the copy, so that `verify` can check them.

        To save transferring every hit, a sink may yield each distinct pair once, with its count in a column `rows`.
        """

    def find_changed_texts(self, release: FilteredRelease, store_id: str) -> str | None:
        """Return "texts" or "questions" if the copy's differ from the release's. By default, they are not compared."""
        return None

    def probe(self) -> None:
        """Check for `nightfuse doctor` that the sink is writable, without changing it. The default does nothing."""
        return

    def describe_foreign_copy(self) -> str:
        """Return the start of the message for a copy that another store has made, with advice on how to avoid it."""
        return "it was loaded from another store. Change its options so that it writes somewhere else"

    def describe_stray_copies(self, store_id: str) -> str | None:
        """Return a message about copies of this store that `replace` does not update. By default, there are none."""
        return None


def store_id_in(state: str) -> str:
    """Return the id of the store that a sink's state names."""
    return state.partition(" ")[0]
