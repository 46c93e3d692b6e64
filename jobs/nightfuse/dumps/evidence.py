"""What only a whole dump can show. Each part of the reading gathers evidence; merged, they say how to rank."""

from dataclasses import dataclass, field
from math import inf

from nightfuse.config.ranking import Direction, Reading
from nightfuse.dumps.rows import ROW_NUMBER, BadRow, Layout
from nightfuse.errors import DumpError


@dataclass(frozen=True)
class Ordering:
    """How a dump's rows become ranked lists."""

    by_score: bool
    distances: bool
    first_rank: int


@dataclass
class Evidence:
    refusal: str | None = None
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
    scoreless: BadRow | None = None
    """The first row that was kept for its rank although it has no score."""
    falls: bool = False
    rises: bool = False
    has_three_hits: bool = False
    """What the scores do down a list, in file order."""

    def note_layout(self, layout: Layout, file: str) -> None:
        if all(layout != known for known, _ in self.layouts):
            self.layouts.append((layout, file))

    def absorb(self, other: "Evidence", reading: Reading) -> None:
        self.refusal = self.refusal or other.refusal
        for layout, file in other.layouts:
            self.note_layout(layout, file)
        self.rows_read += other.rows_read
        self.fillers += other.fillers
        self.bad_count += other.bad_count
        self.bad_rows += other.bad_rows[: reading.max_bad_rows + 1 - len(self.bad_rows)]
        self.has_rank_zero |= other.has_rank_zero
        self.ranks, self.scores = widened(self.ranks, *other.ranks), widened(self.scores, *other.scores)
        self.scoreless = self.scoreless or other.scoreless
        self.falls |= other.falls
        self.rises |= other.rises
        self.has_three_hits |= other.has_three_hits

    @property
    def ranks_unused(self) -> bool:
        """The rank column holds one value throughout, while the scores differ."""
        return self.ranks[0] == self.ranks[1] and self.scores[0] < self.scores[1]

    @property
    def must_reread_by_score(self) -> bool:
        """Rows were kept for ranks that turn out to mean nothing, and have no score to fall back on."""
        return self.ranks_unused and self.scoreless is not None and not self.refusal

    def check_bad_rows(self, reading: Reading) -> None:
        if self.bad_count <= reading.max_bad_rows:
            return
        first = self.bad_rows[0]
        advice = "Mend it, or set such rows aside with `max_bad_rows`."
        if reading.max_bad_rows:
            advice = f"There are more bad rows than the {reading.max_bad_rows} that `max_bad_rows` allows."
        raise DumpError(f"{first.file}, {first.place}: {first.problem} (the row: {first.text[:200]!r}). {advice}")

    def ordering(self, reading: Reading, file_count: int) -> Ordering:
        """Decide how the dump is ranked, or refuse it."""
        if self.refusal:
            raise DumpError(self.refusal)
        self.check_bad_rows(reading)
        for layout, file in self.layouts:
            if layout.columns["query_id"] == ROW_NUMBER and file_count > 1:
                raise DumpError(
                    f"{file} has no query ids, and its row numbers cannot serve where a dump has several files. "
                    "Save a `query_ids` array in each."
                )
        ranked = {layout.has_ranks and reading.order == "rank": file for layout, file in self.layouts}
        if len(ranked) > 1:
            raise DumpError(
                f"{ranked[True]} has ranks but {ranked[False]} has only scores, so they cannot form one ranking. "
                "Set `order: score` to order both by score."
            )
        by_score = True not in ranked or self.ranks_unused
        direction = reading.scores or self._direction(by_score)
        return Ordering(by_score, direction == "distance", 0 if self.has_rank_zero else 1)

    def _direction(self, by_score: bool) -> Direction:
        advice = "Set `scores: distance` if the lowest is best, or `scores: similarity` if the highest is."
        named = {layout.names_distances: file for layout, file in self.layouts if "score" in layout.columns}
        if by_score and len(named) > 1:
            raise DumpError(f"{named[True]} calls its scores distances, but {named[False]} does not. {advice}")
        if True in named:
            return "distance"
        if by_score and self.rises and self.has_three_hits and not self.falls:
            raise DumpError(
                f"{named[False]}: the scores rise down every list, so they are probably distances. {advice}"
            )
        return "similarity"


def widened(bounds: tuple[float, float], low: float, high: float) -> tuple[float, float]:
    return min(bounds[0], float(low)), max(bounds[1], float(high))
