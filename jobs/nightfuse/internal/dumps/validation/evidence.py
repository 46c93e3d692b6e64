"""Collect facts about a whole dump, and decide from them how its hits are ranked.

Whether the ranks count from 0, whether the scores are distances, and whether there are too many bad rows all depend on
every file of a dump (one model's hits for one night). So each task that reads files fills in a `DumpEvidence`, and
sends it with its lists to every bucket (shuffle partition) of `engine.jobs.compaction`. Each bucket merges the evidence
of all tasks and calls `decide_order`, so all buckets reach the same decision.
"""

from dataclasses import dataclass, field, replace
from math import inf
from typing import NamedTuple

from nightfuse.errors import DumpError, Remedy, errors_about
from nightfuse.internal.config.ranking import ReadOptions, ScoreDirection
from nightfuse.internal.dumps.schema.raw_rows import ROW_NUMBER_COLUMN, BadRow, FileLayout
from nightfuse.internal.dumps.validation import score_direction, stale_ranks
from nightfuse.internal.dumps.validation.score_direction import BY_RANK, BY_SCORE, ScoreSteps

# A bad row with this problem gets its own advice, because setting it aside would merge the two dumps.
STRAY_HEADER_PROBLEM = "there is a header among the hits, so the file probably holds two dumps in one"

_MAX_ROW_CHARACTERS_IN_MESSAGE = 200
# If no list has more than two hits, the order of the rows could be chance unless the score changes this many times.
_MIN_STEPS_IN_SHORT_LISTS = 8


class ValueRange(NamedTuple):
    """The lowest and the highest of some numbers. The default is the range of no numbers."""

    lowest: float = inf
    highest: float = -inf

    @property
    def is_empty(self) -> bool:
        """Whether there are no numbers."""
        return self.lowest > self.highest

    @property
    def varies(self) -> bool:
        """Whether there are at least two different numbers."""
        return self.lowest < self.highest

    def union(self, other: "ValueRange") -> "ValueRange":
        """Return the smallest range that contains both ranges."""
        return ValueRange(min(self.lowest, other.lowest), max(self.highest, other.highest))


@dataclass(frozen=True)
class Ordering:
    """How a dump's rows become ranked lists.

    Attributes:
        by_score: Whether the hits are sorted by score and then numbered. Otherwise they keep the dump's ranks.
        direction: Whether the scores are similarities or distances. It is None if the ranks give the order and the
            settings do not say, because only the merged lists can then show which way the scores run.
        first_rank: The rank that the dump gives its best hits, 0 or 1.
    """

    by_score: bool
    direction: ScoreDirection | None
    first_rank: int


@dataclass
class DumpEvidence:
    """What has been seen so far in the rows of one dump. `row_checks.check_rows` adds to it.

    Attributes:
        read_options: The dump's settings.
        file_count: The number of files in the whole dump.
        fatal_error: The error that stopped a task from reading, if any. `decide_order` raises it.
        layouts: Each distinct layout of the files that had hits, with the first file that had it.
        rows_read: The number of rows that the `where` setting selected, including padding and bad rows.
        unselected_count: The number of rows that the `where` setting left out.
        filler_count: The number of rows that were dropped as padding, such as FAISS's doc id -1 (the `filler` setting).
        bad_row_count: The number of bad rows.
        bad_rows: The first bad rows. Collecting stops once there are more than `max_bad_rows` allows.
        scoreless_count: The number of hits that have no score, and were kept because they have a rank. They become bad
            rows after all if `has_meaningless_ranks` turns out to be true.
        scoreless_rows: The first of those hits.
        has_rank_zero: Whether any row has the rank 0, even one that was dropped.
        rank_range: The range of the ranks of the rows that were kept.
        score_range: The range of the scores of the rows that were kept.
        steps_in_file: How often the score falls and rises within a list, in the order of the rows.
        steps_by_rank: The same, in the order of the ranks.
        list_trends: Like `steps_by_rank`, but judged one list at a time, so that occasional inversions do not count.
        has_three_hits: Whether any list has at least three hits.
        file_with_null_list: The first file that has null in place of a query's list of hits, if any.
    """

    read_options: ReadOptions
    file_count: int = 1
    fatal_error: DumpError | None = None
    layouts: list[tuple[FileLayout, str]] = field(default_factory=list)
    rows_read: int = 0
    unselected_count: int = 0
    filler_count: int = 0
    bad_row_count: int = 0
    bad_rows: list[BadRow] = field(default_factory=list)
    scoreless_count: int = 0
    scoreless_rows: list[BadRow] = field(default_factory=list)
    has_rank_zero: bool = False
    rank_range: ValueRange = field(default_factory=ValueRange)
    score_range: ValueRange = field(default_factory=ValueRange)
    steps_in_file: ScoreSteps = field(default_factory=ScoreSteps)
    steps_by_rank: ScoreSteps = field(default_factory=ScoreSteps)
    list_trends: ScoreSteps = field(default_factory=ScoreSteps)
    has_three_hits: bool = False
    file_with_null_list: str | None = None

    # Collecting

    def add_layout(self, layout: FileLayout, file: str) -> None:
        """Record a file's layout, unless an earlier file had the same one."""
        if all(layout != known_layout for known_layout, _ in self.layouts):
            self.layouts.append((layout, file))

    def merge_from(self, other: "DumpEvidence") -> None:
        """Add the evidence from other rows of the same dump."""
        self.fatal_error = self.fatal_error or other.fatal_error
        for layout, file in other.layouts:
            self.add_layout(layout, file)
        self.rows_read += other.rows_read
        self.unselected_count += other.unselected_count
        self.filler_count += other.filler_count
        self.bad_row_count += other.bad_row_count
        self.bad_rows += other.bad_rows[: self.room_for_bad_rows]
        self.has_rank_zero |= other.has_rank_zero
        # The ranks are merged before the scoreless rows, because the room for those depends on them.
        self.rank_range = self.rank_range.union(other.rank_range)
        self.score_range = self.score_range.union(other.score_range)
        self.scoreless_count += other.scoreless_count
        self.scoreless_rows += other.scoreless_rows[: self.room_for_scoreless_rows]
        self.steps_in_file += other.steps_in_file
        self.steps_by_rank += other.steps_by_rank
        self.list_trends += other.list_trends
        self.has_three_hits |= other.has_three_hits
        self.file_with_null_list = self.file_with_null_list or other.file_with_null_list

    def trim_example_rows(self) -> "DumpEvidence":
        """Return a copy that is cheaper to send, with just the one row of each kind that a refusal may quote."""
        return replace(self, bad_rows=self.bad_rows[:1], scoreless_rows=self.scoreless_rows[:1])

    @property
    def room_for_bad_rows(self) -> int:
        """How many more rows `bad_rows` should take: all that are allowed, and one to quote in the refusal."""
        return max(self.read_options.max_bad_rows + 1 - len(self.bad_rows), 0)

    @property
    def room_for_scoreless_rows(self) -> int:
        """How many more rows `scoreless_rows` should take. Once the ranks vary, one example is enough."""
        wanted = 1 if self.rank_range.varies else self.read_options.max_bad_rows + 1
        return max(wanted - len(self.scoreless_rows), 0)

    @property
    def layouts_with_scores(self) -> list[tuple[FileLayout, str]]:
        """The entries of `layouts` that have a score column."""
        return [(layout, file) for layout, file in self.layouts if "score" in layout.columns]

    @property
    def has_meaningless_ranks(self) -> bool:
        """Whether all hits have the same rank although their scores differ, so that the scores must give the order."""
        return self.rank_range.lowest == self.rank_range.highest and self.score_range.varies

    # Bad rows

    def collect_bad_rows(self) -> tuple[int, list[BadRow]]:
        """Return the number of bad rows and those that were recorded. Call this only once the whole dump is read."""
        if self.has_meaningless_ranks:
            return self.bad_row_count + self.scoreless_count, self.bad_rows + self.scoreless_rows
        return self.bad_row_count, self.bad_rows

    def check_bad_rows(self) -> None:
        """Raise a `DumpError` if the rows read so far already include more bad rows than the settings allow."""
        self._enforce_max_bad_rows(self.bad_row_count, self.bad_rows)

    def _enforce_max_bad_rows(self, count: int, bad_rows: list[BadRow]) -> None:
        allowed = self.read_options.max_bad_rows
        if count <= allowed:
            return
        first = bad_rows[0]
        row_text = first.text[:_MAX_ROW_CHARACTERS_IN_MESSAGE]
        problem = f"{first.file}, {first.place}: {first.problem} (the row: {row_text!r}). "
        if allowed:
            advice = f"There are more bad rows than the {allowed} that "
            raise DumpError(problem, advice, Remedy("max_bad_rows"), " allows.")
        if first.problem == STRAY_HEADER_PROBLEM:
            raise DumpError(problem, "Keep one of them. If they are shards of one dump, delete that line.")
        # One or two bad rows say little about the columns, even in a tiny file, unless there are no other rows.
        are_most_rows_bad = count == self.rows_read or count > max(self.rows_read / 2, 2)
        if are_most_rows_bad:
            advice = "Most rows are bad, so the dump is probably being misread. Name its columns with "
            raise DumpError(problem, advice, Remedy("columns"), ".")
        raise DumpError(problem, "Fix the row, or set such rows aside with ", Remedy("max_bad_rows", "100"), ".")

    # Deciding

    def decide_order(self) -> Ordering:
        """Decide how the dump is ranked: by its ranks if it has meaningful ones, and otherwise by its scores.

        Raises:
            DumpError: The dump could not be read, has too many bad rows, or contradicts itself about its order.

        Example:
            >>> evidence = DumpEvidence(ReadOptions())
            >>> evidence.add_layout(FileLayout("csv", {"query_id": "qid", "doc_id": "pid", "score": "l2"}), "a.csv")
            >>> evidence.decide_order()
            Ordering(by_score=True, direction='distance', first_rank=1)
        """
        if self.fatal_error:
            raise self.fatal_error
        self._enforce_max_bad_rows(*self.collect_bad_rows())
        if self.unselected_count and not self.rows_read:
            raise DumpError(
                f"`where` selects none of the dump's {self.unselected_count:,} rows. "
                f"It asks for {self.read_options.where}."
            )
        self._require_query_ids_in_shards()

        uses_ranks = self._decide_whether_to_use_ranks()
        direction = self.read_options.scores
        if uses_ranks:
            self._require_plausible_ranks()
        elif direction is None:
            direction = self._infer_score_direction()
        return Ordering(by_score=not uses_ranks, direction=direction, first_rank=self._decide_first_rank())

    def offer_order_by_score(self) -> tuple[str | Remedy, ...]:
        """Return the parts of a message that offer `order: score`, with `scores` too if the direction is in doubt."""
        directions = {layout.named_direction or "similarity" for layout, _ in self.layouts_with_scores}
        for steps in (self.steps_in_file, self.steps_by_rank):
            if steps.clear_direction:
                directions.add(steps.clear_direction)
        if self.read_options.scores or len(directions) < 2:
            return (BY_SCORE,)
        return BY_SCORE, " together with ", Remedy("scores", "similarity"), " or ", Remedy("scores", "distance")

    def _require_query_ids_in_shards(self) -> None:
        for layout, file in self.layouts:
            if layout.columns["query_id"] == ROW_NUMBER_COLUMN and self.file_count > 1:
                raise DumpError(
                    f"{file} has no query ids, and row numbers cannot replace them in a dump of several files. "
                    "Save a `query_ids` array in each file."
                )

    def _decide_whether_to_use_ranks(self) -> bool:
        """Tell whether the ranks give the order. Refuse a dump in which only some files have ranks."""
        if self.read_options.order == "score":
            return False
        files_with_ranks = [file for layout, file in self.layouts if layout.has_ranks]
        files_without_ranks = [file for layout, file in self.layouts if not layout.has_ranks]
        if files_with_ranks and files_without_ranks:
            raise DumpError(
                f"{files_with_ranks[-1]} has ranks but {files_without_ranks[-1]} has only scores, "
                "so they cannot form one ranking. ",
                "Use ",
                *self.offer_order_by_score(),
                " to order both by score.",
            )
        return bool(files_with_ranks) and not self.has_meaningless_ranks

    def _decide_first_rank(self) -> int:
        # The `first_rank` setting describes a rank column, so it does not apply to positions in a list.
        has_positions = any(layout.by_position for layout, _ in self.layouts)
        if self.read_options.first_rank is not None and not has_positions:
            return self.read_options.first_rank
        return 0 if self.has_rank_zero else 1

    def _infer_score_direction(self) -> ScoreDirection:
        """Return the direction of scores that give the order, when the settings do not declare it."""
        layouts = self.layouts_with_scores
        if not layouts:
            return "similarity"
        files_with_distances = [file for layout, file in layouts if layout.named_direction == "distance"]
        other_files = [file for layout, file in layouts if layout.named_direction != "distance"]
        if files_with_distances and other_files:
            raise DumpError(
                f"{files_with_distances[-1]} calls its scores distances, but {other_files[-1]} does not. ",
                *score_direction.offer_both_directions("distance"),
            )

        layout, file = layouts[0]
        # `order: score` overrules the stored order, so lists that are stored worst first are no surprise.
        if self.read_options.order == "score" and layout.has_ranks and layout.named_direction:
            return layout.named_direction
        has_enough_steps = self.has_three_hits or self.steps_in_file.total >= _MIN_STEPS_IN_SHORT_LISTS
        steps = self.steps_in_file if has_enough_steps else ScoreSteps()
        with errors_about(file):
            return score_direction.infer_direction_without_ranks(layout.columns["score"], layout.named_direction, steps)

    def _require_plausible_ranks(self) -> None:
        """Refuse ranks that look like something else or contradict the scores, unless `order: rank` confirms them."""
        if self.read_options.order == "rank":
            return
        for layout, file in self.layouts:
            if (layout.rank_is_guessed or layout.rank_has_no_header) and self.rank_range.lowest > 1:
                column = layout.columns["rank"]
                raise DumpError(
                    f"{file}: the column {column!r} has no 0 or 1, so it is probably not a rank. If it is, set ",
                    BY_RANK,
                    "; if it is a score, set ",
                    Remedy("columns.score", column),
                    ".",
                )
        declared_direction = self.read_options.scores
        for layout, file in self.layouts_with_scores:
            with errors_about(file):
                self._require_one_trend(layout)
                score_direction.require_best_score_first(
                    layout.columns["score"],
                    stated_direction=declared_direction or layout.named_direction,
                    is_declared=declared_direction is not None,
                    steps_by_rank=self.steps_by_rank,
                    steps_in_file=self.steps_in_file,
                )

    def _require_one_trend(self, layout: FileLayout) -> None:
        """Refuse scores that run both ways down the ranks. Ranks that are positions or guesses get less leeway."""
        steps = self.steps_by_rank
        is_guess = layout.by_position or layout.rank_is_guessed
        if not (stale_ranks.are_ranks_stale(self.list_trends) or (is_guess and steps.is_mixed)):
            return
        ranks = "the hits' positions" if layout.by_position else f"the ranks in {layout.columns.get('rank')!r}"
        raise DumpError(
            f"{ranks} contradict the scores in {layout.columns['score']!r}, which fall {steps.falls:,} times "
            f"and rise {steps.rises:,} times down the lists. Use ",
            *self.offer_order_by_score(),
            " if the scores are right, or ",
            BY_RANK,
            " if the ranks are right, as after a reranker.",
        )
