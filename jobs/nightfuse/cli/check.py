"""`nightfuse check`."""

import json as jsonlib
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from nightfuse.cli import dump_arguments, options, output
from nightfuse.errors import DumpError, NightfuseError

if TYPE_CHECKING:
    from nightfuse.internal.engine.scratch_store import ScratchDumps
    from nightfuse.internal.store.lists import DumpSummary


def check(
    paths: Annotated[list[str] | None, Argument(metavar=dump_arguments.PATHS, help="Default: a night's dumps.")] = None,
    night: Annotated[str | None, Option(metavar="YYYY-MM-DD", help="Default: tonight.")] = None,
    scores: dump_arguments.Scores = None,
    settings: dump_arguments.Set = None,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Show how dumps are read, and what is wrong with them."""
    from nightfuse.internal.config.ranking import Fusion, Weighting
    from nightfuse.internal.fusion.kernel import FusionCounts

    waiting: dict[str, str] = {}
    run = None
    if (paths and night) or (not paths and (scores or settings)):
        raise NightfuseError("Give either paths with their settings, or --night, which takes both from the config.")
    if paths:
        models = dump_arguments.named(paths)
        read_options_by_model = dump_arguments.read_options_by_model(models, scores, settings)
        wanted = {name: (path, read_options_by_model[name]) for name, path in models.items()}
    else:
        from nightfuse.internal.config.loading import load_config, parse_night
        from nightfuse.internal.stages import resolve_night, wait
        from nightfuse.internal.stages.resolve_night import RunRequest

        run = resolve_night.plan(load_config(config), RunRequest(night=parse_night(night) if night else None))
        wanted = {
            name: (model.path_for(run.night), model.read_options_for(run.night)) for name, model in run.models.items()
        }
        waiting = {name: lack for name in run.models if (lack := wait.describe_incomplete_dump(run, name))}

    with dump_arguments.read_each(wanted) as dumps:
        counts, report = FusionCounts(), dict[str, dict[str, Any]]()
        for _ in dumps.fuse_rows(dict.fromkeys(dumps.lists, Weighting()), Fusion(top_k=1), counts):
            pass
        queries = counts.queries_with_hits
        for name in wanted:
            if name in dumps.errors:
                report[name] = {"problem": f"{name}: {options.spelled(dumps.errors[name], name if paths else None)}"}
                continue
            summary, bad_rows = dumps.lists[name].summary, dumps.lists[name].bad_rows
            is_empty = not (summary.rows_kept or (run and run.audit.allow_empty))
            problem = waiting.get(name) or ("It holds no hits." if is_empty else None)
            if (
                len(dumps.lists) > 1
                and summary.rows_kept
                and not counts.shared_hits[name]
                and (not run or run.audit.min_shared_hits)
            ):
                problem = problem or "It shares no hit with any other model. Do they use the same query and doc ids?"
            try:
                if run and run.models[name].weight:
                    summary.require_usable_for(run.fusion)
            except DumpError as error:
                problem = str(error)
            report[name] = {
                "problem": problem and f"{name}: {problem}",
                "files": len(dumps.listings[name].files),
                "passed_over": dumps.listings[name].skipped_files,
                "pins": _pins(summary, wanted[name][1].order),
                **summary.model_dump(),
                "coverage": summary.queries / max(queries, 1),
                "shared_hits": counts.shared_hits[name] / max(summary.rows_kept, 1) if len(dumps.lists) > 1 else None,
                "sample": _sample(dumps, name),
                "bad_rows": list(map(jsonlib.loads, dumps.store.read(bad_rows).splitlines()[:5])) if bad_rows else [],
            }
    if json:
        output.as_json({"queries": queries, "models": report})
    else:
        for name, lists in dumps.lists.items():
            _describe(name, lists.summary, report[name], queries)
        if pins := {name: report[name]["pins"] for name, lists in dumps.lists.items() if lists.summary.rows_kept}:
            import yaml

            output.line("# To keep these readings, merge this into the config.")
            output.line(
                yaml.safe_dump(
                    {"models": pins}, default_flow_style=None, sort_keys=False, allow_unicode=True, width=200
                )
            )
    problems = [entry["problem"] for entry in report.values() if entry["problem"]]
    for problem in problems:
        output.say(f"Error: {problem}")
    raise Exit(1 if problems else 0)


def _pins(summary: "DumpSummary", declared_order: str | None) -> dict[str, Any]:
    """The settings that leave nothing to be guessed. `order: rank` is not offered, since it turns a check off."""
    from nightfuse.internal.dumps.schema.raw_rows import ROW_NUMBER_COLUMN

    columns = {role: name for role, name in summary.columns.items() if name != ROW_NUMBER_COLUMN}
    first_rank = summary.first_rank if summary.order == "rank" else None
    order = "score" if summary.order == "score" else declared_order
    return options.given(columns=columns or None, order=order, first_rank=first_rank, scores=summary.scores)


def _sample(dumps: "ScratchDumps", name: str) -> list[dict[str, Any]]:
    from nightfuse.internal.store import bucket_files

    for file in dumps.lists[name].bucket_files:
        for first in bucket_files.read(dumps.store, file)[:1].to_pylist():
            hits = list(zip(first["doc_ids"], first["ranks"], first["scores"], strict=True))[:3]
            return [
                {"query_id": first["query_id"], "doc_id": doc, "rank": rank, "score": score if score == score else None}
                for doc, rank, score in hits
            ]
    return []


def _describe(name: str, summary: "DumpSummary", entry: dict[str, Any], queries: int) -> None:
    orders = {"rank": f"by rank, counted from {summary.first_rank}", "position": "by position", "score": "by score"}
    directions = {"distance": "distances: lowest is best", "similarity": "similarities: highest is best", None: "none"}
    facts = {
        "format": f"{', '.join(summary.formats)}, in {entry['files']:,} file{'s' * (entry['files'] != 1)}",
        "columns": ", ".join(f"{role} = {column}" for role, column in summary.columns.items()),
        "order": orders[summary.order],
        "scores": directions[summary.scores],
        "rows": summary.row_counts_text,
        "coverage": f"{entry['coverage']:.1%} of the {queries:,} queries that any model has",
    }
    if entry["shared_hits"] is not None:
        facts["overlap"] = f"{entry['shared_hits']:.1%} of its hits are also another model's for the same query"
    if passed := entry["passed_over"]:
        facts["not read"] = ", ".join(passed[:10]) + (f" and {len(passed) - 10:,} more" if len(passed) > 10 else "")
    output.line(name)
    for label, fact in facts.items():
        output.line(f"  {label:9} {fact}")
    for hit in entry["sample"]:
        score = "" if hit["score"] is None else f", score {hit['score']:g}"
        output.line(f"  {'hit':9} query {hit['query_id']!r}, rank {hit['rank']}: {hit['doc_id']!r}{score}")
    for row in entry["bad_rows"]:
        output.line(f"  {'bad row':9} {row['file']}, {row['place']}: {row['problem']}")
    output.line()
