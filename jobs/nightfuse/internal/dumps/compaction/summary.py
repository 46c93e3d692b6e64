"""How a dump was understood, and what became of each of its rows."""

import json
from dataclasses import asdict

from nightfuse.internal.dumps.compaction.merge import MergeCounts
from nightfuse.internal.dumps.validation.evidence import DumpEvidence
from nightfuse.internal.store.lists import DumpSummary


def summarize_dump(evidence: DumpEvidence, counts: MergeCounts) -> DumpSummary:
    ordering = evidence.decide_order()
    layouts = [layout for layout, _ in evidence.layouts]
    named = next((layout.named_direction for layout, _ in evidence.layouts_with_scores), None)
    # Where ranks give the order they show which way the scores run, unless those follow them only in part.
    direction = ordering.direction or counts.steps.clearly or named or evidence.in_file.clearly
    direction = direction or counts.steps.mostly or "similarity"
    scoreless = None if evidence.ranks_unused else next(iter(evidence.scoreless), None)
    return DumpSummary(
        formats=sorted({layout.format for layout in layouts}),
        columns={str(role): name for layout in reversed(layouts) for role, name in layout.columns.items()},
        order="score" if ordering.by_score else "position" if layouts[0].by_position else "rank",
        first_rank=None if ordering.by_score else ordering.first_rank,
        scores=None if evidence.scores[0] > evidence.scores[1] else direction,
        first_without_score=f"{scoreless.file}, {scoreless.place}" if scoreless else None,
        queries=counts.queries,
        rows_read=evidence.rows_read + evidence.unselected,
        rows_kept=counts.hits,
        dropped={"filler": evidence.fillers, "duplicate": counts.duplicates, "bad_row": evidence.set_aside()[0]}
        | ({"where": evidence.unselected} if evidence.unselected else {}),
    )


def serialize_bad_rows(evidence: DumpEvidence) -> bytes:
    """The rows that were set aside, as JSON Lines."""
    return "".join(json.dumps(asdict(row), ensure_ascii=False) + "\n" for row in evidence.set_aside()[1]).encode()
