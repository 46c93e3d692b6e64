"""What only a whole dump can show. Each reading task gathers evidence, and all of it together says how to rank."""

from dataclasses import dataclass, field, replace
from math import inf

from nightfuse.config.ranking import Direction, Reading
from nightfuse.dumps.rows import ROW_NUMBER, BadRow, Layout
from nightfuse.errors import DumpError, Remedy

BY_SCORE = Remedy("order", "score")
_LOWEST, _HIGHEST = Remedy("scores", "distance"), Remedy("scores", "similarity")
_DECLARE = ("Set ", _LOWEST, " if the lowest is best, or ", _HIGHEST, " if the highest is.")


@dataclass(frozen=True)
class Ordering:
    """How a dump's rows become ranked lists."""

    by_score: bool
    distances: bool
    first_rank: int


@dataclass
class Evidence:
    reading: Reading
    file_count: int = 1
    refusal: DumpError | None = None
    layouts: list[tuple[Layout, str]] = field(default_factory=list)
    """Each layout met, with the first file that has it."""
    rows_read: int = 0
    fillers: int = 0
    bad_count: int = 0
    bad_rows: list[BadRow] = field(default_factory=list)
    has_rank_zero: bool = False
    ranks: tuple[float, float] = (inf, -inf)
    scores: tuple[float, float] = (inf, -inf)
    """The lowest and highest of each, among the rows kept."""
    scoreless_count: int = 0
    scoreless: list[BadRow] = field(default_factory=list)
    """Rows that were kept for their rank although they have no score. They are bad if the ranks mean nothing."""
    falls: bool = False
    rises: bool = False
    has_three_hits: bool = False
    """What the scores do down a list, in file order."""

    def note_layout(self, layout: Layout, file: str) -> None:
        if all(layout != known for known, _ in self.layouts):
            self.layouts.append((layout, file))

    def absorb(self, other: "Evidence") -> None:
        self.refusal = self.refusal or other.refusal
        for layout, file in other.layouts:
            self.note_layout(layout, file)
        self.rows_read += other.rows_read
        self.fillers += other.fillers
        self.bad_count += other.bad_count
        self.bad_rows += other.bad_rows[: self.room_for_bad_rows]
        self.has_rank_zero |= other.has_rank_zero
        self.ranks, self.scores = widened(self.ranks, *other.ranks), widened(self.scores, *other.scores)
        self.scoreless_count += other.scoreless_count
        self.scoreless += other.scoreless[: self.room_for_scoreless]
        self.falls |= other.falls
        self.rises |= other.rises
        self.has_three_hits |= other.has_three_hits

    @property
    def ranks_unused(self) -> bool:
        """The rank column holds one value throughout, while the scores differ."""
        return self.ranks[0] == self.ranks[1] and self.scores[0] < self.scores[1]

    @property
    def room_for_bad_rows(self) -> int:
        return self.reading.max_bad_rows + 1 - len(self.bad_rows)

    @property
    def room_for_scoreless(self) -> int:
        """Once the ranks have varied, they are in use, and one example is enough."""
        wanted = 1 if self.ranks[0] < self.ranks[1] else self.reading.max_bad_rows + 1
        return max(wanted - len(self.scoreless), 0)

    def brief(self) -> "Evidence":
        """All that a decision needs."""
        return replace(self, bad_rows=self.bad_rows[:1], scoreless=self.scoreless[:1])

    def set_aside(self) -> tuple[int, list[BadRow]]:
        """The whole dump's bad rows: how many, and those that were kept."""
        if self.ranks_unused:
            return self.bad_count + self.scoreless_count, self.bad_rows + self.scoreless
        return self.bad_count, self.bad_rows

    def check_bad_rows(self) -> None:
        self._allow(self.bad_count, self.bad_rows)

    def _allow(self, count: int, rows: list[BadRow]) -> None:
        if count <= (allowed := self.reading.max_bad_rows):
            return
        fault = f"{rows[0].file}, {rows[0].place}: {rows[0].problem} (the row: {rows[0].text[:200]!r}). "
        if allowed:
            raise DumpError(
                fault, f"There are more bad rows than the {allowed} that ", Remedy("max_bad_rows"), " allows."
            )
        raise DumpError(fault, "Mend it, or set such rows aside with ", Remedy("max_bad_rows", "100"), ".")

    def ordering(self) -> Ordering:
        """Decide how the dump is ranked, or refuse it."""
        if self.refusal:
            raise self.refusal
        self._allow(*self.set_aside())
        for layout, file in self.layouts:
            if layout.columns["query_id"] == ROW_NUMBER and self.file_count > 1:
                raise DumpError(
                    f"{file} has no query ids, and its row numbers cannot serve where a dump has several files. "
                    "Save a `query_ids` array in each."
                )
        ranked = {layout.has_ranks and self.reading.order == "rank": file for layout, file in self.layouts}
        if len(ranked) > 1:
            fault = f"{ranked[True]} has ranks but {ranked[False]} has only scores, so they cannot form one ranking. "
            raise DumpError(fault, "Set ", BY_SCORE, " to order both by score.")
        by_score = True not in ranked or self.ranks_unused
        direction = self.reading.scores or self._direction(by_score)
        return Ordering(by_score, direction == "distance", 0 if self.has_rank_zero else 1)

    def _direction(self, by_score: bool) -> Direction:
        named = {layout.names_distances: file for layout, file in self.layouts if "score" in layout.columns}
        if by_score and len(named) > 1:
            raise DumpError(f"{named[True]} calls its scores distances, but {named[False]} does not. ", *_DECLARE)
        if True in named:
            return "distance"
        if by_score and self.rises and self.has_three_hits and not self.falls:
            raise DumpError(
                f"{named[False]}: the scores rise down every list, so they are probably distances. ", *_DECLARE
            )
        return "similarity"


def widened(bounds: tuple[float, float], low: float, high: float) -> tuple[float, float]:
    return min(bounds[0], float(low)), max(bounds[1], float(high))
