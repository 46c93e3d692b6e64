"""The outcome of blocking or unblocking documents, and the warnings that it calls for."""

from dataclasses import dataclass, field
from datetime import date

from nightfuse.errors import IncompleteError

_IDS_IN_WARNING = 5


@dataclass
class BlockResult:
    """What blocking or unblocking has done to the table.

    Attributes:
        removed: The ids that were taken out of the rows.
        nights: The nights that were written again.
        to_run: The nights that only a new run can give an unblocked document back.
        failures: A message for each night that could not be written again.
        unmatched: The newly blocked ids that no night had a hit for.
    """

    removed: set[str] = field(default_factory=set)
    nights: list[date] = field(default_factory=list)
    to_run: list[date] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    unmatched: list[str] = field(default_factory=list)

    @property
    def warnings(self) -> list[str]:
        """The messages about `unmatched` and `to_run` that the user should see."""
        warnings = []
        # A night that failed may be the one that has the hits.
        if self.unmatched and not self.failures:
            ids = ", ".join(map(repr, self.unmatched[:_IDS_IN_WARNING]))
            if len(self.unmatched) > _IDS_IN_WARNING:
                ids += f" and {len(self.unmatched) - _IDS_IN_WARNING:,} more"
            warnings.append(
                f"no night has a hit for {ids}. If you expected one, check the spelling, because the document that "
                "you meant is still being served. To block all the chunks of a document, block their common prefix, "
                "or set `fusion.document`."
            )
        if self.to_run:
            warnings.append(
                f"the unblocked documents may still be missing from {', '.join(map(str, self.to_run))}, because a "
                "reranker or another writer has changed those rankings. Run each of these nights again with "
                "`nightfuse run --night NIGHT --republish`."
            )
        return warnings

    def require_complete(self) -> None:
        """Raise an IncompleteError, which carries this result, if any night could not be written again."""
        if self.failures:
            error = IncompleteError(
                "The blocks are recorded, and nightfuse's readers follow them, but these nights of the Delta table "
                "do not yet. Fix them and try again.\n  " + "\n  ".join(self.failures)
            )
            error.result = self
            raise error
