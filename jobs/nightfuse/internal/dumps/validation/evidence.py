"""What only a whole dump can show. Each reading task gathers evidence, and all of it together says how to rank."""

from dataclasses import dataclass, field, replace
from math import inf

from nightfuse.errors import DumpError, Remedy, errors_about
from nightfuse.internal.config.ranking import ReadOptions, ScoreDirection
from nightfuse.internal.dumps import stale_ranks
from nightfuse.internal.dumps.schema.raw_rows import ROW_NUMBER_COLUMN, BadRow, FileLayout
from nightfuse.internal.dumps.validation import score_direction
from nightfuse.internal.dumps.validation.score_direction import BY_RANK, BY_SCORE, Steps

STRAY_HEADER_PROBLEM = "a header stands among the hits, so the file probably holds two dumps in one"


@dataclass(frozen=True)
class Ordering:
    """How a dump's rows become ranked lists."""

    by_score: bool
    direction: ScoreDirection | None
    """None where the ranks give the order, and only they can show which way the scores run."""
    first_rank: int


@dataclass
class DumpEvidence:
    read_options: ReadOptions
    file_count: int = 1
    fatal_error: DumpError | None = None
    layouts: list[tuple[FileLayout, str]] = field(default_factory=list)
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
    in_file: Steps = field(default_factory=Steps)
    by_rank: Steps = field(default_factory=Steps)
    """What the scores do down a list: in the order of the rows, and in that of the ranks."""
    list_trends: Steps = field(default_factory=Steps)
    """Like `by_rank`, but judged a list at a time, so that stray inversions do not count."""
    has_three_hits: bool = False
    unselected: int = 0

    def note_layout(self, layout: FileLayout, file: str) -> None:
        if all(layout != known for known, _ in self.layouts):
            self.layouts.append((layout, file))

    def merge_from(self, other: "DumpEvidence") -> None:
        self.fatal_error = self.fatal_error or other.fatal_error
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
        self.in_file, self.by_rank = self.in_file + other.in_file, self.by_rank + other.by_rank
        self.list_trends += other.list_trends
        self.unselected += other.unselected
        self.has_three_hits |= other.has_three_hits

    @property
    def ranks_unused(self) -> bool:
        """The rank column holds one value throughout, while the scores differ."""
        return self.ranks[0] == self.ranks[1] and self.scores[0] < self.scores[1]

    @property
    def room_for_bad_rows(self) -> int:
        return self.read_options.max_bad_rows + 1 - len(self.bad_rows)

    @property
    def room_for_scoreless(self) -> int:
        """Once the ranks have varied, they are in use, and one example is enough."""
        wanted = 1 if self.ranks[0] < self.ranks[1] else self.read_options.max_bad_rows + 1
        return max(wanted - len(self.scoreless), 0)

    def trim_example_rows(self) -> "DumpEvidence":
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
        if count <= (allowed := self.read_options.max_bad_rows):
            return
        fault = f"{rows[0].file}, {rows[0].place}: {rows[0].problem} (the row: {rows[0].text[:200]!r}). "
        if allowed:
            raise DumpError(
                fault, f"There are more bad rows than the {allowed} that ", Remedy("max_bad_rows"), " allows."
            )
        if rows[0].problem == STRAY_HEADER_PROBLEM:
            raise DumpError(fault, "Keep one of them. If they are shards of one dump, delete that line.")
        if count == self.rows_read or count > max(self.rows_read / 2, 2):
            raise DumpError(
                fault, "Most rows are bad, so it is probably misread. Name its columns with ", Remedy("columns"), "."
            )
        raise DumpError(fault, "Mend it, or set such rows aside with ", Remedy("max_bad_rows", "100"), ".")

    def decide_order(self) -> Ordering:
        """Decide how the dump is ranked, or refuse it."""
        if self.fatal_error:
            raise self.fatal_error
        self._allow(*self.set_aside())
        if self.unselected and not self.rows_read:
            raise DumpError(
                f"`where` selects none of its {self.unselected:,} rows. It asks for {self.read_options.where}."
            )
        for layout, file in self.layouts:
            if layout.columns["query_id"] == ROW_NUMBER_COLUMN and self.file_count > 1:
                raise DumpError(
                    f"{file} has no query ids, and its row numbers cannot serve where a dump has several files. "
                    "Save a `query_ids` array in each."
                )
        ranked = {layout.has_ranks and self.read_options.order != "score": file for layout, file in self.layouts}
        if len(ranked) > 1:
            fault = f"{ranked[True]} has ranks but {ranked[False]} has only scores, so they cannot form one ranking. "
            raise DumpError(fault, "Use ", *self.offer_order_by_score(), " to order both by score.")
        by_score = True not in ranked or self.ranks_unused
        first_rank = (
            self.read_options.first_rank if self.read_options.first_rank is not None else int(not self.has_rank_zero)
        )
        if any(layout.by_position for layout, _ in self.layouts):
            first_rank = int(not self.has_rank_zero)
        if not by_score:
            self._vouch_for_ranks()
        return Ordering(by_score, self.read_options.scores or (self._direction() if by_score else None), first_rank)

    @property
    def layouts_with_scores(self) -> list[tuple[FileLayout, str]]:
        return [(layout, file) for layout, file in self.layouts if "score" in layout.columns]

    def offer_order_by_score(self) -> tuple[str | Remedy, ...]:
        """Offer `order: score` in a message, and ask for the scores' direction too where the dump casts doubt on it."""
        directions = {layout.named_direction or "similarity" for layout, _ in self.layouts_with_scores}
        directions.update(steps.clearly for steps in (self.in_file, self.by_rank) if steps.clearly)
        if self.read_options.scores or len(directions) < 2:
            return (BY_SCORE,)
        return BY_SCORE, " together with ", Remedy("scores", "similarity"), " or ", Remedy("scores", "distance")

    def _direction(self) -> ScoreDirection:
        named = {layout.named_direction == "distance": file for layout, file in self.layouts_with_scores}
        if len(named) > 1:
            raise DumpError(
                f"{named[True]} calls its scores distances, but {named[False]} does not. ",
                *score_direction.declare("distance"),
            )
        for layout, file in self.layouts_with_scores[:1]:
            # `order: score` overrules the stored order, so lists that are stored worst first are no surprise.
            if self.read_options.order == "score" and layout.has_ranks and layout.named_direction:
                return layout.named_direction
            is_telling = self.has_three_hits or self.in_file.total >= 8
            with errors_about(file):
                return score_direction.of_scores_alone(
                    layout.columns["score"], layout.named_direction, self.in_file if is_telling else Steps()
                )
        return "similarity"

    def _vouch_for_ranks(self) -> None:
        if self.read_options.order == "rank":
            return
        for layout, file in self.layouts:
            if (layout.rank_is_guessed or layout.rank_has_no_header) and self.ranks[0] > 1:
                column = layout.columns["rank"]
                fault = f"{file}: the column {column!r} has no 0 or 1, so it is probably no rank. If it is, set "
                raise DumpError(fault, BY_RANK, "; if it is a score, set ", Remedy("columns.score", column), ".")
        for layout, file in self.layouts_with_scores:
            declared = self.read_options.scores
            with errors_about(file):
                self._require_one_trend(layout)
                score_direction.require_agreement(
                    layout.columns["score"],
                    declared or layout.named_direction,
                    bool(declared),
                    self.by_rank,
                    self.in_file,
                )

    def _require_one_trend(self, layout: FileLayout) -> None:
        """Refuse scores that run both ways down the ranks. Ranks that are only positions get less leeway."""
        is_guess = layout.by_position or layout.rank_is_guessed
        if not (stale_ranks.are_stale(self.list_trends) or (is_guess and self.by_rank.is_mixed)):
            return
        ranks = "the hits' positions" if layout.by_position else f"the ranks in {layout.columns.get('rank')!r}"
        raise DumpError(
            f"{ranks} contradict the scores in {layout.columns['score']!r}, which fall {self.by_rank.falls:,} times "
            f"and rise {self.by_rank.rises:,} times down the lists. Use ",
            *self.offer_order_by_score(),
            " if the scores are right, or ",
            BY_RANK,
            " if the ranks are right, as after a reranker.",
        )


def widened(bounds: tuple[float, float], low: float, high: float) -> tuple[float, float]:
    return min(bounds[0], float(low)), max(bounds[1], float(high))
