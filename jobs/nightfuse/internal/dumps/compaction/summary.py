"""Report how a model's dump was understood, and what became of each of its rows.

`engine.jobs.compaction` calls this once it has checked the dump's files and merged them into one list for each query.
"""

import json
from dataclasses import asdict

from nightfuse.internal.config.ranking import ScoreDirection
from nightfuse.internal.dumps.compaction.merge import MergeCounts
from nightfuse.internal.dumps.validation.evidence import DumpEvidence, Ordering
from nightfuse.internal.store.lists import DumpSummary


def summarize_dump(evidence: DumpEvidence, counts: MergeCounts) -> DumpSummary:
    """Build the summary that is logged and stored in the release's manifest. Each row counts as kept or dropped.

    Args:
        evidence: What validation saw in the rows, merged over all tasks that read the dump.
        counts: The sum of the counts of all merge tasks.

    Raises:
        DumpError: The evidence shows that the dump has to be refused.
    """
    ordering = evidence.decide_order()
    layouts = [layout for layout, _ in evidence.layouts]

    first_without_score = None
    # If all ranks are equal, the scores give the order, so hits without one were already dropped as bad rows.
    if evidence.scoreless_rows and not evidence.has_meaningless_ranks:
        row = evidence.scoreless_rows[0]
        first_without_score = f"{row.file}, {row.place}"

    bad_row_count, _ = evidence.collect_bad_rows()
    dropped = {"filler": evidence.filler_count, "duplicate": counts.duplicates, "bad_row": bad_row_count}
    if evidence.unselected_count:
        dropped["where"] = evidence.unselected_count

    ranks_come_from = "position" if layouts and layouts[0].by_position else "rank"
    return DumpSummary(
        formats=sorted({layout.format for layout in layouts}),
        # The layouts are reversed so that the first file's name wins where files name a column differently.
        # A role is what a column holds, such as `query_id` or `score`.
        columns={str(role): name for layout in reversed(layouts) for role, name in layout.columns.items()},
        order="score" if ordering.by_score else ranks_come_from,
        first_rank=None if ordering.by_score else ordering.first_rank,
        scores=_decide_score_direction(evidence, ordering, counts),
        first_without_score=first_without_score,
        queries=counts.queries,
        rows_read=evidence.rows_read + evidence.unselected_count,
        rows_kept=counts.hits,
        dropped=dropped,
        file_with_null_list=evidence.file_with_null_list,
    )


def _decide_score_direction(evidence: DumpEvidence, ordering: Ordering, counts: MergeCounts) -> ScoreDirection | None:
    """Return the direction that the most reliable sign gives the scores, or None if the dump has no scores.

    If the ranks give the order, the merged lists usually show which way the scores run. The weaker signs are needed
    when the scores follow the ranks only in part.
    """
    if evidence.score_range.is_empty:
        return None
    named_direction = next((layout.named_direction for layout, _ in evidence.layouts_with_scores), None)
    return (
        ordering.direction
        or counts.score_steps.clear_direction
        or named_direction
        or evidence.steps_in_file.clear_direction
        or counts.score_steps.majority_direction
        or "similarity"
    )


def serialize_bad_rows(evidence: DumpEvidence) -> bytes:
    """Return the content of `bad_rows.jsonl`, with a line for each row that was set aside. It is empty if none was."""
    _, bad_rows = evidence.collect_bad_rows()
    return "".join(json.dumps(asdict(row), ensure_ascii=False) + "\n" for row in bad_rows).encode()
