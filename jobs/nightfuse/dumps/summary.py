"""How a dump was understood, and what became of each of its rows."""

import json
from dataclasses import asdict

from nightfuse.dumps.evidence import Facts, Rule
from nightfuse.dumps.merge import Tally
from nightfuse.store.records import DumpSummary


def summarize(facts: Facts, rule: Rule, tally: Tally) -> DumpSummary:
    layouts = [layout for layout, _ in facts.layouts]
    # Where ranks give the order they also show which way the scores run, whatever the column is called.
    distances = rule.distances if tally.steps_up == tally.steps_down else tally.steps_up > tally.steps_down
    scoreless = facts.scoreless
    return DumpSummary(
        formats=sorted({layout.format for layout in layouts}),
        columns={str(role): name for layout in reversed(layouts) for role, name in layout.columns.items()},
        order="score" if rule.by_score else "position" if layouts[0].by_position else "rank",
        first_rank=None if rule.by_score else rule.first_rank,
        scores=None if facts.scores[0] > facts.scores[1] else "distance" if distances else "similarity",
        first_without_score=f"{scoreless.file}, {scoreless.place}" if scoreless else None,
        queries=tally.queries,
        rows_read=facts.rows_read,
        rows_kept=tally.hits,
        dropped={"filler": facts.fillers, "duplicate": tally.duplicates, "bad_row": facts.bad_count},
    )


def bad_rows_text(facts: Facts) -> bytes:
    """The rows that were set aside, as JSON Lines."""
    return "".join(json.dumps(asdict(row), ensure_ascii=False) + "\n" for row in facts.bad_rows).encode()
