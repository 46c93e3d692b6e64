"""Check a file's rows, drop those that are no hits, and pack the rest into partial lists."""

from dataclasses import replace
from math import inf

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.arrays import changes, codes, mask, owners, stable_order
from nightfuse.config.settings import MAX_RANK
from nightfuse.dumps import columns, values
from nightfuse.dumps.evidence import Evidence, widened
from nightfuse.dumps.rows import BadRow, Rows
from nightfuse.errors import DumpError
from nightfuse.lists.packed import pack

STRAY_HEADER = "a header stands among the hits, so the file probably holds two dumps in one, each with its own ranks"


def clean(rows: Rows, file: str, evidence: Evidence, breaks: np.ndarray | None = None) -> pa.RecordBatch:
    """A packed row for each run of neighbouring hits of one query, still in file order. Adds to `evidence`.

    A run also starts at each of `breaks`.
    """
    names, count, reading = rows.layout.columns, len(rows.doc_ids), evidence.reading
    heads = _run_starts(rows.query_ids)
    if breaks is not None:
        heads = np.union1d(heads, breaks[breaks < count])
    lengths = np.diff(heads, append=count)
    query_ids, query_faults = values.ids(rows.query_ids.take(heads), names["query_id"])
    doc_ids, faults = values.ids(rows.doc_ids, names["doc_id"])
    faults |= {problem: np.repeat(flags, lengths) for problem, flags in query_faults.items()}

    scores = np.full(count, np.nan)
    if rows.scores is not None:
        scores = values.numbers(rows.scores, names["score"]).astype(np.float64, copy=False)
    scored = np.isfinite(scores)
    if rows.scores is not None and not scored.all():
        scores = np.where(scored, scores, np.nan)
    ranked = rows.ranks is not None and reading.order == "rank"
    if ranked:
        ranks = _ranks(rows, faults)
        evidence.has_rank_zero |= bool((ranks == 0).any())
    elif rows.scores is None:
        raise DumpError("it has no scores, so the setting `order` cannot be `score`.")
    else:
        ranks = np.zeros(count, np.int32)
    if rows.scores is not None and (reading.require_scores or not ranked):
        faults[f"{names['score']} is missing, infinite or not a number"] = ~scored

    filler = mask(pc.equal(doc_ids, reading.filler)) if reading.filler else np.zeros(count, bool)
    bad = np.zeros(count, bool)
    for flags in faults.values():
        bad |= flags
    bad &= ~filler
    _count(rows, file, evidence, faults, np.flatnonzero(bad))
    evidence.fillers += int(np.count_nonzero(filler))
    kept = ~(bad | filler)
    scoreless = kept & ~scored
    if not kept.all():
        # A run of nothing but padding stays as an empty list: its query was asked, and has no hits.
        real = np.bincount(owners(lengths)[~bad], minlength=len(lengths)) > 0
        for flags in query_faults.values():
            real &= ~flags
        query_ids, lengths = query_ids.filter(real), np.bincount(owners(lengths)[kept], minlength=len(lengths))[real]
        doc_ids, ranks, scores = doc_ids.filter(kept), ranks[kept], scores[kept]

    if len(doc_ids):
        evidence.note_layout(rows.layout, file)
        if ranked:
            evidence.ranks = widened(evidence.ranks, ranks.min(), ranks.max())
            evidence.scoreless_count += int(np.count_nonzero(scoreless))
            for row in np.flatnonzero(scoreless)[: evidence.room_for_scoreless] if evidence.room_for_scoreless else []:
                problem = f"{names.get('score', 'the score')} is missing, infinite or not a number"
                evidence.scoreless.append(
                    BadRow(rows.place(int(row)), problem, ", ".join(_cells(rows, row))[:1000], file)
                )
        if rows.scores is not None:
            evidence.scores = widened(
                evidence.scores, np.fmin.reduce(scores, initial=inf), np.fmax.reduce(scores, initial=-inf)
            )
            if not evidence.falls and evidence.ranks[0] >= evidence.ranks[1]:
                _note_trend(query_ids, lengths, scores, evidence)
    if rows.without_hits is not None and len(rows.without_hits):
        asked, invalid = values.ids(rows.without_hits, names["query_id"])
        asked = asked.filter(~np.any([np.zeros(len(asked), bool), *invalid.values()], axis=0))
        query_ids, lengths = pa.concat_arrays([query_ids, asked]), np.append(lengths, np.zeros(len(asked), int))
    return pack(query_ids, lengths, doc_ids, ranks, scores)


def _run_starts(query_ids: pa.Array) -> np.ndarray:
    keys = query_ids.indices if pa.types.is_dictionary(query_ids.type) else query_ids
    starts = np.ones(len(keys), bool)
    if len(keys) > 1 and (pa.types.is_integer(keys.type) or keys.type in (pa.string(), pa.large_string())):
        starts[1:] = ~mask(pc.equal(keys[1:], keys[:-1]))
    return np.flatnonzero(starts)


def _ranks(rows: Rows, faults: dict[str, np.ndarray]) -> np.ndarray:
    """The ranks, with -1 for one that is not valid."""
    name = rows.layout.columns.get("rank", "the position")
    ranks = values.numbers(rows.ranks, name)
    valid = (ranks >= 0) & (ranks <= MAX_RANK)
    if ranks.dtype.kind == "f":
        valid &= ranks == np.floor(ranks)
    if valid.all():
        return ranks.astype(np.int32, copy=False)
    otherwise = "; `order: score` ignores ranks" if rows.scores is not None else ""
    faults[f"{name} is missing or not a whole number from 0 to {MAX_RANK:,}{otherwise}"] = ~valid
    return np.where(valid, ranks.astype(np.float64), -1).astype(np.int32)


def _cells(rows: Rows, row: int) -> list[str]:
    cells = [column[row].as_py() for column in (rows.query_ids, rows.doc_ids, rows.ranks, rows.scores) if column]
    return ["" if cell is None else str(cell) for cell in cells]


def _count(rows: Rows, file: str, evidence: Evidence, faults: dict[str, np.ndarray], bad: np.ndarray) -> None:
    evidence.rows_read += len(rows.doc_ids) + len(rows.broken)
    evidence.bad_count += len(bad) + len(rows.broken)
    room = max(evidence.room_for_bad_rows, 0)
    evidence.bad_rows += [replace(row, file=file, text=row.text[:1000]) for row in rows.broken[:room]]
    for row in bad[:room].tolist():
        texts = _cells(rows, row)
        problem = next(problem for problem, flags in faults.items() if flags[row])
        if columns.is_header(texts, evidence.reading.columns):
            problem = STRAY_HEADER
        evidence.bad_rows.append(BadRow(rows.place(row), problem, ", ".join(texts)[:1000], file))


def _note_trend(query_ids: pa.Array, lengths: np.ndarray, scores: np.ndarray, evidence: Evidence) -> None:
    scored = ~np.isnan(scores)
    lists, scores = np.repeat(codes(query_ids), lengths)[scored], scores[scored]
    order = stable_order(lists)
    within = ~changes(lists[order])[1:]
    before, after = scores[order[:-1]][within], scores[order[1:]][within]
    evidence.falls |= bool((after < before).any())
    evidence.rises |= bool((after > before).any())
    evidence.has_three_hits |= bool(np.bincount(lists).max(initial=0) >= 3)
