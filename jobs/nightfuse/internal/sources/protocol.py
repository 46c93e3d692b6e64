"""The interface between the stages and the source of a model's lists."""

from typing import Protocol

from nightfuse.internal.config.texts import Texts
from nightfuse.internal.engine.protocol import Engine
from nightfuse.internal.store.lists import CompactionResult
from nightfuse.internal.store.store import Store


class ListSource(Protocol):
    """A way to get from one model's dump to all of its lists for a night."""

    @property
    def carried_bytes(self) -> int:
        """The size in memory of the lists that do not come from the dump."""

    def compute_lists_id(self, dump_id: str) -> str:
        """Return the id under which the lists are stored, given the id of the dump's files and read options."""

    def build_lists(
        self, engine: Engine, store: Store, folder: str, dump: CompactionResult, texts: Texts
    ) -> CompactionResult:
        """Return the model's lists for the night.

        Args:
            engine: Runs any tasks.
            store: The store that holds the lists.
            folder: The folder for new files, relative to the store.
            dump: The lists that were read from the night's dump.
            texts: Where the night's questions and corpus are.

        Raises:
            DumpError: The lists cannot be made from this dump.
        """
