"""What the function for each place is given, and what it yields."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property, partial
from typing import NamedTuple

from nightfuse.errors import NightfuseError
from nightfuse.internal.config.schema import Config
from nightfuse.internal.erasure.erasure_list import ErasureList, QueryFilter
from nightfuse.internal.erasure.redaction import Redactor
from nightfuse.internal.release.release_records import ReleaseRecord, load_all_release_records, load_release_records
from nightfuse.internal.release.text_reader import ReleaseTexts
from nightfuse.internal.store.manifest import Draft
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.takedowns.block_filter import BlockFilter
from nightfuse.internal.texts.text_files import read_texts_by_id


class Change(NamedTuple):
    """One step of an erasure. The process may be killed before, during or after it.

    Attributes:
        files: The files that hold something erased, by their names in the store.
        apply: Rewrites or deletes them. A preview does not call it.
    """

    files: Iterable[str]
    apply: Callable[[], object]


@dataclass
class Sweep:
    """One pass through the store.

    Attributes:
        store: The store to go through.
        config: The project's settings.
        erasures: Everything that has to go. This includes earlier erasures, so any sweep completes those too.
    """

    store: Store
    config: Config
    erasures: ErasureList
    _filters_by_night: dict[date, QueryFilter] = field(default_factory=dict, init=False)

    @cached_property
    def documents(self) -> BlockFilter:
        """The erased documents, among ids that belong to no particular release."""
        return self.erasures.filter_documents(self.config.fusion.document)

    @cached_property
    def queries(self) -> QueryFilter:
        """The erased questions. `find_erased_queries` also knows their ids on a night."""
        return self.erasures.filter_queries()

    @cached_property
    def queries_of_any_night(self) -> QueryFilter:
        """The erased questions and all ids that they have had, which on other nights may be those of other queries."""
        return self.erasures.filter_queries(*self.erasures.query_ids_by_night)

    def find_erased_queries(self, night: date) -> QueryFilter:
        """Return the erased queries among a night's ids."""
        if not self.queries:
            return self.queries
        if night not in self._filters_by_night:
            try:
                erased = self.erasures.filter_night(night, self.read_questions(night))
            except NightfuseError:  # Without the night's questions, an id from another night may be someone else's.
                erased = self.erasures.filter_queries(night)
            self._filters_by_night[night] = erased
        return self._filters_by_night[night]

    def read_questions(self, night: date) -> Iterator[dict[str, str]]:
        """Yield each set of questions by id that a night's releases have, or without a release, the producer's.

        Raises:
            NightfuseError: A stored file is damaged, or a producer's file is gone. The others are yielded first.
        """
        releases = [record.release for record in load_release_records(self._first_snapshot, night)]
        files = self.config.texts.for_night(night).queries
        if files and not releases:
            yield read_texts_by_id(files)
        by_source = {
            release.questions.file if release.questions else release.texts.queries: release for release in releases
        }
        errors = []
        for release in by_source.values():
            try:
                questions = ReleaseTexts(self.store, release).questions
            except NightfuseError as error:
                errors.append(error)
                continue
            if questions:
                yield questions.by_id
        if errors:
            raise errors[0]

    @cached_property
    def _first_snapshot(self) -> Snapshot:
        """The table, read once for all nights. The records of releases are still read as they are now."""
        return Snapshot(self.store)

    def find_erased_documents(self, release: Draft) -> BlockFilter:
        """Return the erased documents among a release's ids."""
        return self.erasures.filter_documents(release.fusion.document)

    def build_redactor(self, night: date | None = None) -> Redactor:
        """Return the redactor for the records of one night, or by default for files that may quote any night."""
        return Redactor(self.find_erased_queries(night) if night else self.queries_of_any_night, self.documents)

    def load_records(self) -> list[ReleaseRecord]:
        """Return every manifest and draft as it is now, which is after the changes to the earlier places."""
        return load_all_release_records(Snapshot(self.store))

    def delete(self, names: Iterable[str]) -> Iterator[Change]:
        """Yield a change that deletes each of these files."""
        for name in names:
            yield Change([name], partial(self.store.delete, name))
