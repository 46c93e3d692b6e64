"""Adapt a user's own sink, which the config names under `sinks.custom`, to the interface that `syncing` uses."""

from collections.abc import Iterator
from itertools import islice

import pyarrow as pa

from nightfuse import extensions
from nightfuse.errors import NightfuseError
from nightfuse.internal import user_code
from nightfuse.internal.config.extensions import Extension
from nightfuse.internal.sinks.protocol import Sink

_IDS = pa.schema({"doc_id": pa.string(), "chunk_id": pa.string()})
_IDS_PER_BATCH = 100_000


class UserSink(Sink):
    """An instance of the user's sink. It takes no lock, and raises every failure as a `NightfuseError`."""

    def __init__(self, extension: Extension) -> None:
        self._extension = extension
        self._sink: extensions.Sink = user_code.create_instance(extension, extensions.Sink)

    def replace(self, release: extensions.FilteredRelease, state: str) -> None:
        """Hand the release to the user's sink."""
        with user_code.reporting_failures(self._extension):
            self._sink.replace(release, state)

    def read_state(self, store_id: str) -> str | None:
        """Return the state that the user's sink has stored."""
        with user_code.reporting_failures(self._extension):
            state = self._sink.read_state()
        if not isinstance(state, str | None):
            raise NightfuseError(f"`read_state` of {self._extension.use} must return a string or None.")
        return state

    def read_ids(self, store_id: str) -> Iterator[pa.RecordBatch]:
        """Yield the ids that the user's sink holds, in batches."""
        with user_code.reporting_failures(self._extension):
            hits = iter(self._sink.read_ids())
            while batch := list(islice(hits, _IDS_PER_BATCH)):
                if not all(map(_is_pair_of_ids, batch)):
                    raise NightfuseError(
                        f"`read_ids` of {self._extension.use} must yield pairs of a doc_id and a chunk_id or None."
                    )
                yield pa.record_batch([list(column) for column in zip(*batch, strict=True)], schema=_IDS)

    def probe(self) -> None:
        """Read the state, which shows that the sink can be reached."""
        self.read_state(store_id="")


def _is_pair_of_ids(hit: object) -> bool:
    match hit:
        case (str(), str() | None):
            return True
    return False
