"""Check a file's rows, drop those that are no hits, and pack the rest into partial lists."""

import re
from dataclasses import replace
from math import inf

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.errors import DumpError, Remedy, join_remedies
from nightfuse.internal.arrays import (
    compute_list_indices,
    factorize_strings,
    mark_run_starts,
    stable_argsort,
    to_numpy_mask,
)
from nightfuse.internal.config.base import MAX_RANK
from nightfuse.internal.dumps import stale_ranks
from nightfuse.internal.dumps.schema import column_roles, conversion, value_heuristics
from nightfuse.internal.dumps.schema.raw_rows import BadRow, RawRows
from nightfuse.internal.dumps.validation import list_labels
from nightfuse.internal.dumps.validation.evidence import STRAY_HEADER_PROBLEM, DumpEvidence, widened
from nightfuse.internal.dumps.validation.score_direction import steps_of
from nightfuse.internal.lists.packed import pack_lists

_ENOUGH_STEPS = 10_000


def clean(rows: RawRows, file: str, evidence: DumpEvidence, breaks: np.ndarray | None = None) -> pa.RecordBatch:
    """A packed row for each run of neighbouring hits of one query, still in file order. Adds to `evidence`.

    A run also starts at each of `breaks`, and where its label, which is the last column, changes.
    """
    names, count, read_options = rows.layout.columns, len(rows.doc_ids), evidence.read_options
    is_head = _run_starts(rows.query_ids)
    if breaks is not None:
        is_head[breaks[breaks < count]] = True
    if rows.extra_columns and count:
        is_head[list_labels.starts_of(dict(rows.extra_columns))] = True
    heads = np.flatnonzero(is_head)
    lengths, label = np.diff(heads, append=count), list_labels.joined(dict(rows.extra_columns), heads)
    query_ids, query_faults = conversion.parse_ids(
        rows.query_ids.take(heads), names["query_id"], read_options.float_ids
    )
    doc_ids, faults = conversion.parse_ids(rows.doc_ids, names["doc_id"], read_options.float_ids)
    if count and "doc_id" not in read_options.columns and re.fullmatch(r"\[.+[, ].+\]", doc_ids[0].as_py()):
        fault = f"the column {names['doc_id']!r} holds lists as text. Save it as Parquet, or if they are ids, set "
        raise DumpError(fault, Remedy("columns.doc_id", names["doc_id"]), ".")
    _vouch_for_ids(rows, doc_ids, query_ids, lengths)
    faults |= {problem: np.repeat(flags, lengths) for problem, flags in query_faults.items()}

    if rows.scores is None:
        scores = np.full(count, np.nan)
    else:
        scores = conversion.parse_numbers(rows.scores, names["score"]).astype(np.float64, copy=False)
    scored = np.isfinite(scores)
    if rows.scores is not None and not scored.all():
        scores = np.where(scored, scores, np.nan)
    ranked = rows.ranks is not None and read_options.order != "score"
    if ranked:
        ranks = _ranks(rows, faults)
        evidence.has_rank_zero |= bool((ranks == 0).any())
        if read_options.first_rank == 1 and not rows.layout.by_position:
            faults["the rank is 0, although `first_rank` is 1"] = ranks == 0
    elif rows.scores is None:
        raise DumpError("it has no scores, so the setting `order` cannot be `score`.")
    else:
        ranks = np.zeros(count, np.int32)
    if rows.scores is not None and (read_options.require_scores or not ranked):
        faults[f"{names['score']} is missing, infinite or not a number"] = ~scored

    lowest, highest = np.fmin.reduce(scores, initial=inf), np.fmax.reduce(scores, initial=-inf)
    if max(-lowest, highest) > 1e38:
        faults[f"{names.get('score')} is at the limit of a float, so the hit is padding"] = conversion.at_the_limit(
            scores
        )

    filler = conversion.padding(doc_ids, read_options.filler)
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
        real = np.bincount(compute_list_indices(lengths)[~bad], minlength=len(lengths)) > 0
        for flags in query_faults.values():
            real &= ~flags
        query_ids, lengths = (
            query_ids.filter(real),
            np.bincount(compute_list_indices(lengths)[kept], minlength=len(lengths))[real],
        )
        doc_ids, ranks, scores, label = doc_ids.filter(kept), ranks[kept], scores[kept], label.filter(real)
        lowest, highest = np.fmin.reduce(scores, initial=inf), np.fmax.reduce(scores, initial=-inf)

    if len(doc_ids):
        evidence.note_layout(rows.layout, file)
        if ranked:
            evidence.ranks = widened(evidence.ranks, ranks.min(), ranks.max())
            evidence.scoreless_count += int(np.count_nonzero(scoreless))
            for row in np.flatnonzero(scoreless)[: evidence.room_for_scoreless] if evidence.room_for_scoreless else []:
                problem = f"{names.get('score', 'the score')} is missing, infinite or not a number"
                evidence.scoreless.append(
                    BadRow(rows.locate_row(int(row)), problem, ", ".join(_cells(rows, row))[:1000], file)
                )
        if rows.scores is not None:
            evidence.scores = widened(evidence.scores, lowest, highest)
            _note_steps(query_ids, lengths, ranks, scores, evidence, breaks is None)
    if rows.queries_without_hits is not None and len(rows.queries_without_hits):
        asked, invalid = conversion.parse_ids(rows.queries_without_hits, names["query_id"], read_options.float_ids)
        asked = asked.filter(~np.any([np.zeros(len(asked), bool), *invalid.values()], axis=0))
        query_ids, lengths = pa.concat_arrays([query_ids, asked]), np.append(lengths, np.zeros(len(asked), int))
        label = pa.concat_arrays([label, pa.nulls(len(asked), pa.string())])
    return pack_lists(query_ids, lengths, doc_ids, ranks, scores).append_column("label", label)


def _vouch_for_ids(rows: RawRows, doc_ids: pa.Array, query_ids: pa.Array, lengths: np.ndarray) -> None:
    if rows.layout.rivals is None:
        return
    queries = np.repeat(factorize_strings(query_ids), lengths)[: value_heuristics.SAMPLE_ROWS]
    if value_heuristics.is_serial(doc_ids[: len(queries)], queries):
        column = rows.layout.columns["doc_id"]
        fault = f"the column {column!r} counts the rows, so it is probably no doc id. Name the column that is with "
        choices = [*(rows.layout.rivals or ["NAME"]), column]
        raise DumpError(fault, *join_remedies(Remedy("columns.doc_id", name) for name in choices), ".")


def _run_starts(query_ids: pa.Array) -> np.ndarray:
    keys = query_ids.indices if pa.types.is_dictionary(query_ids.type) else query_ids
    if pa.types.is_integer(keys.type) and not keys.null_count:
        return mark_run_starts(keys.to_numpy())
    starts = np.ones(len(keys), bool)
    if len(keys) > 1 and (pa.types.is_integer(keys.type) or keys.type in (pa.string(), pa.large_string())):
        starts[1:] = ~to_numpy_mask(pc.equal(keys[1:], keys[:-1]))
    return starts


def _ranks(rows: RawRows, faults: dict[str, np.ndarray]) -> np.ndarray:
    """The ranks, with -1 for one that is not valid."""
    name = rows.layout.columns.get("rank", "the position")
    ranks = conversion.parse_numbers(rows.ranks, name)
    valid = (ranks >= 0) & (ranks <= MAX_RANK)
    if ranks.dtype.kind == "f":
        valid &= ranks == np.floor(ranks)
    if valid.all():
        return ranks.astype(np.int32, copy=False)
    otherwise = "; `order: score` ignores ranks" if rows.scores is not None else ""
    faults[f"{name} is missing or not a whole number from 0 to {MAX_RANK:,}{otherwise}"] = ~valid
    return np.where(valid, ranks.astype(np.float64), -1).astype(np.int32)


def _cells(rows: RawRows, row: int) -> list[str]:
    cells = [column[row].as_py() for column in (rows.query_ids, rows.doc_ids, rows.ranks, rows.scores) if column]
    return ["" if cell is None else str(cell) for cell in cells]


def _count(rows: RawRows, file: str, evidence: DumpEvidence, faults: dict[str, np.ndarray], bad: np.ndarray) -> None:
    evidence.rows_read += len(rows.doc_ids) + len(rows.malformed_rows)
    evidence.unselected += rows.unselected
    evidence.bad_count += len(bad) + len(rows.malformed_rows)
    room = max(evidence.room_for_bad_rows, 0)
    evidence.bad_rows += [replace(row, file=file, text=row.text[:1000]) for row in rows.malformed_rows[:room]]
    for row in bad[:room].tolist():
        texts = _cells(rows, row)
        problem = next(problem for problem, flags in faults.items() if flags[row])
        if column_roles.is_header_row(texts, evidence.read_options):
            problem = STRAY_HEADER_PROBLEM
        evidence.bad_rows.append(BadRow(rows.locate_row(row), problem, ", ".join(texts)[:1000], file))


def _note_steps(
    query_ids: pa.Array,
    lengths: np.ndarray,
    ranks: np.ndarray,
    scores: np.ndarray,
    evidence: DumpEvidence,
    is_one_file: bool,
) -> None:
    """Between neighbouring hits of one query. Where queries are interleaved, they are sorted out for a while."""
    if is_one_file and evidence.in_file.total < _ENOUGH_STEPS and (len(lengths) > 1 or np.isnan(scores).any()):
        lists = np.repeat(factorize_strings(query_ids), lengths)
        order = stable_argsort(lists)
        order = order[~np.isnan(scores[order])]
        lengths, ranks, scores = np.bincount(lists[order]), ranks[order], scores[order]
    in_file, by_rank = steps_of(lengths, ranks, scores)
    evidence.in_file += in_file
    evidence.by_rank += by_rank
    # Judging each list takes a sort, which a batch whose scores all run one way does not need.
    if by_rank.falls and by_rank.rises and evidence.read_options.order is None:
        evidence.list_trends += stale_ranks.count_list_trends(lengths, ranks, scores)
    else:
        evidence.list_trends += by_rank
    evidence.has_three_hits |= bool(lengths.max(initial=0) >= 3)
