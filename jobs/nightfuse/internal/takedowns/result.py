"""The outcome of blocking or unblocking documents, and the warnings that it calls for."""

from dataclasses import dataclass, field
from datetime import date

from nightfuse.errors import IncompleteError
from nightfuse.internal.takedowns.block_filter import RETRIEVED_CHUNK_ID
from nightfuse.internal.takedowns.spelling import find_ids_with_several_spellings

_IDS_IN_WARNING = 5
_FAILURES_IN_ERROR = 20


@dataclass
class BlockResult:
    """What blocking or unblocking has done to the table.

    Attributes:
        removed: The ids that were taken out of the rows.
        nights: The nights that were written again.
        to_run: The nights that only a new run can give an unblocked document back.
        failures: A message for each night that could not be written again, and for each id that matches no hit
            although a similar id is being served.
        unmatched: The newly blocked ids that no night had a hit for. It is empty if a night has failed.
        single_chunks: The given ids that name only one of the chunks that `retrieve` has cut from a file.
    """

    removed: set[str] = field(default_factory=set)
    nights: list[date] = field(default_factory=list)
    to_run: list[date] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    unmatched: list[str] = field(default_factory=list)
    single_chunks: list[str] = field(default_factory=list)

    @property
    def warnings(self) -> list[str]:
        """The messages about `removed`, `unmatched`, `single_chunks` and `to_run` that the user should see."""
        warnings = describe_single_chunks(self.single_chunks)
        respelled = find_ids_with_several_spellings(self.removed)
        if respelled:
            examples = "; ".join(" and ".join(map(ascii, ids)) for ids in respelled[:_IDS_IN_WARNING])
            warnings.append(
                f"some of the removed ids count as spellings of one id, such as {examples}. If they are different "
                "documents, give one of them a new id, because a block always covers both."
            )
        if self.unmatched:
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
        """Raise an IncompleteError, which carries this result, if there are any `failures`."""
        if self.failures:
            lines = self.failures[:_FAILURES_IN_ERROR]
            if len(self.failures) > _FAILURES_IN_ERROR:
                lines.append(f"There are {len(self.failures) - _FAILURES_IN_ERROR:,} more, which `--json` lists.")
            error = IncompleteError(
                "The block list is saved, and nightfuse's readers follow it, but these problems remain. Fix them and "
                "try again.\n  " + "\n  ".join(lines)
            )
            error.result = self
            raise error


def find_single_chunks(doc_ids: list[str]) -> list[str]:
    """Return those of the ids that name one of the chunks that `retrieve` has cut from a file."""
    return [doc_id for doc_id in doc_ids if RETRIEVED_CHUNK_ID.fullmatch(doc_id)]


def describe_single_chunks(chunk_ids: list[str]) -> list[str]:
    """Return the warning that a file's name covers more than these ids do, unless there are none."""
    if not chunk_ids:
        return []
    file_name = chunk_ids[0].rpartition("#")[0]
    return [
        f"{chunk_ids[0]!r} is only one chunk of its file. Its neighbours may overlap it, and an edit gives it a new "
        f"id. The file's name, {file_name!r}, covers all of its chunks, including those of later edits."
    ]
