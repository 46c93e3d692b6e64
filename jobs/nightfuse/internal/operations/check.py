"""Report how dumps are read and what is wrong with them, for `nightfuse check`.

A dump is one model's files of hits. The dumps go through the same job as in a nightly run, compaction, which checks
every row and rewrites the hits. Here it writes to a temporary store (`engine.scratch_store`). Nothing is written to the
project's store.
"""

import json
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from nightfuse.errors import DumpError
from nightfuse.internal.config.ranking import Fusion, ReadOptions, Weighting
from nightfuse.internal.config.schema import Config
from nightfuse.internal.config.texts import TextFiles
from nightfuse.internal.dumps.schema.raw_rows import ROW_NUMBER_COLUMN
from nightfuse.internal.engine.scratch_store import ScratchDumps, compact_to_scratch
from nightfuse.internal.fusion.kernel import FusionCounts
from nightfuse.internal.operations.check_texts import TextReport, check_texts
from nightfuse.internal.store import bucket_files
from nightfuse.internal.store.lists import DumpSummary

_SAMPLE_HITS = 3
_SAMPLE_BAD_ROWS = 5


@dataclass(frozen=True)
class DumpReport:
    """How one dump was read.

    Attributes:
        summary: The format, columns and order that were found, and the counts of rows.
        files: How many files were read.
        skipped_files: The names of the files that were not taken to be part of the dump.
        pinned_options: The read options that make later nights be read in the same way, without any guessing.
        coverage: The share of all models' queries that this dump has.
        shared_hits: The share of its hits that another model has for the same query. It is None for a lone dump.
        sample: The first hits of one query, each with `query_id`, `doc_id`, `rank` and `score`.
        bad_rows: The first rows that were set aside, each with its `file`, `place` and `problem`.
    """

    summary: DumpSummary
    files: int
    skipped_files: list[str]
    pinned_options: dict[str, Any]
    coverage: float
    shared_hits: float | None
    sample: list[dict[str, Any]]
    bad_rows: list[dict[str, Any]]


@dataclass(frozen=True)
class CheckResult:
    """What a check found.

    Attributes:
        queries: How many queries have a hit in any dump.
        models: The names of all models that were checked.
        reports: A report for each model whose dump could be read.
        problems: The most serious problem of each model that has one. A dump that could be read may still have one.
        texts: A report for each of `queries` and `corpus` that the config names.
    """

    queries: int
    models: list[str]
    reports: dict[str, DumpReport]
    problems: dict[str, DumpError]
    texts: dict[str, TextReport]


def check_dumps(
    dumps: Mapping[str, tuple[str, ReadOptions]],
    on_progress: Callable[[int, int], None],
    allow_empty: bool = False,
    incremental: Collection[str] = (),
    require_shared_hits: bool = True,
    texts: Sequence[TextFiles] = (),
) -> CheckResult:
    """Read dumps, and report on each.

    Args:
        dumps: Each model's path and read options.
        on_progress: Is called with the number of steps done and the total number of steps.
        allow_empty: Whether a dump without hits is acceptable.
        incremental: The dumps that hold only some queries, and so may be empty or share no hit with the others.
        require_shared_hits: Whether it is a problem if a dump has no hit in common with any other.
        texts: The questions and the corpus to compare with the dumps.

    Returns:
        The reports and the problems. An invalid dump raises no error, so that one check shows all problems.
    """
    with compact_to_scratch(dumps, on_progress, may_have_no_files=incremental) as scratch:
        counts = _count_queries_and_shared_hits(scratch)
        reports = {name: _build_report(scratch, name, dumps[name][1], counts) for name in scratch.lists}
        text_reports: dict[str, TextReport] = {source.kind: check_texts(source, scratch) for source in texts}

    problems = dict(scratch.errors)
    for name, report in reports.items():
        if name in incremental:
            continue
        if not report.summary.rows_kept:
            if not allow_empty:
                problems[name] = DumpError("It holds no hits.")
        elif require_shared_hits and report.shared_hits == 0:
            problems[name] = DumpError("It shares no hit with any other model. Do they use the same query and doc ids?")
    return CheckResult(counts.queries_with_hits, list(dumps), reports, problems, text_reports)


def check_night(config: Config, night: date | None, on_progress: Callable[[int, int], None]) -> CheckResult:
    """Check a night's dumps and texts with the config's settings, by default tonight's.

    Besides what `check_dumps` finds, this reports a dump that is incomplete or does not suit the fusion method.
    """
    # A check of files has no need for the stages, which take a while to import.
    from nightfuse.internal.stages import chain, resolve_night, wait
    from nightfuse.internal.store.table import Snapshot

    run = resolve_night.plan(config, resolve_night.RunRequest(night=night))
    dumps = {name: (model.path_for(run.night), model.read_options_for(run.night)) for name, model in run.models.items()}
    why_incomplete = {name: wait.describe_incomplete_dump(run, name) for name in run.models}
    incremental = [name for name, model in run.models.items() if model.incremental]
    result = check_dumps(
        dumps,
        on_progress,
        allow_empty=run.audit.allow_empty,
        incremental=incremental,
        # A full dump cannot be expected to share a hit with dumps that may hold no query at all.
        require_shared_hits=bool(run.audit.min_shared_hits) and len(dumps) - len(incremental) > 1,
        texts=run.texts.configured,
    )

    for name, report in result.reports.items():
        if why_incomplete[name]:
            result.problems[name] = DumpError(why_incomplete[name])
        try:
            if run.models[name].weight:
                report.summary.require_usable_for(run.fusion)
            if (
                name in incremental
                and report.summary.file_with_null_list
                and not chain.is_full_dump(run, name, Snapshot(run.store))
            ):
                report.summary.require_no_null_list()
        except DumpError as error:
            result.problems[name] = error
    return result


def _count_queries_and_shared_hits(scratch: ScratchDumps) -> FusionCounts:
    """Fuse the dumps only for the counts that fusion takes along the way, and discard the rankings."""
    counts = FusionCounts()
    for _ in scratch.fuse_rows(dict.fromkeys(scratch.lists, Weighting()), Fusion(top_k=1), counts):
        pass
    return counts


def _build_report(scratch: ScratchDumps, name: str, read_options: ReadOptions, counts: FusionCounts) -> DumpReport:
    summary = scratch.lists[name].summary
    has_other_dumps = len(scratch.lists) > 1
    return DumpReport(
        summary=summary,
        files=len(scratch.listings[name].files),
        skipped_files=list(scratch.listings[name].skipped_files),
        pinned_options=_pin_read_options(summary, read_options),
        coverage=summary.queries / max(counts.queries_with_hits, 1),
        shared_hits=counts.shared_hits[name] / max(summary.rows_kept, 1) if has_other_dumps else None,
        sample=_read_sample_hits(scratch, name),
        bad_rows=_read_sample_bad_rows(scratch, name),
    )


def _pin_read_options(summary: DumpSummary, declared: ReadOptions) -> dict[str, Any]:
    """Return the read options that spell out what was detected."""
    columns = {role: column for role, column in summary.columns.items() if column != ROW_NUMBER_COLUMN}
    options = {
        "columns": columns or None,
        # `order: rank` is never suggested, because it turns off the check that the ranks agree with the scores.
        "order": "score" if summary.order == "score" else declared.order,
        "first_rank": summary.first_rank if summary.order == "rank" else None,
        "scores": summary.scores,
    }
    return {name: value for name, value in options.items() if value is not None}


def _read_sample_hits(scratch: ScratchDumps, name: str) -> list[dict[str, Any]]:
    for file in scratch.lists[name].bucket_files:
        first_lists = bucket_files.read(scratch.store, file)[:1].to_pylist()
        if not first_lists:
            continue
        first = first_lists[0]
        hits = list(zip(first["doc_ids"], first["ranks"], first["scores"], strict=True))
        return [
            {"query_id": first["query_id"], "doc_id": doc_id, "rank": rank, "score": _none_if_missing(score)}
            for doc_id, rank, score in hits[:_SAMPLE_HITS]
        ]
    return []


def _none_if_missing(score: float | None) -> float | None:
    """Replace NaN, which marks a missing score in the compacted lists but is not valid JSON."""
    return None if score is None or math.isnan(score) else score


def _read_sample_bad_rows(scratch: ScratchDumps, name: str) -> list[dict[str, Any]]:
    file = scratch.lists[name].bad_rows
    if not file:
        return []
    return [json.loads(line) for line in scratch.store.read(file).splitlines()[:_SAMPLE_BAD_ROWS]]
