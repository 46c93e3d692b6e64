"""`nightfuse check`."""

from collections import Counter
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from nightfuse.cli import dump_arguments, options, output
from nightfuse.errors import DumpError, NightfuseError

if TYPE_CHECKING:
    from nightfuse.engine.local import Compacted


def check(
    paths: Annotated[list[str] | None, Argument(metavar=dump_arguments.PATHS, help="Default: a night's dumps.")] = None,
    night: Annotated[str | None, Option(metavar="YYYY-MM-DD", help="Default: tonight.")] = None,
    scores: dump_arguments.Scores = None,
    settings: dump_arguments.Set = None,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Show how dumps are read, and what is wrong with them."""
    from nightfuse.config.ranking import Fusion, Vote
    from nightfuse.engine import local

    waiting: dict[str, str] = {}
    if (paths and night) or (not paths and (scores or settings)):
        raise NightfuseError("Give either paths with their settings, or --night, which takes both from the config.")
    if paths:
        models = dump_arguments.named(paths)
        readings = dump_arguments.readings(models, scores, settings)
        wanted = {name: (path, readings[name]) for name, path in models.items()}
    else:
        from nightfuse.config.loading import load, parse_night
        from nightfuse.stages import wait
        from nightfuse.stages.resolve_night import Request, settle

        run = settle(load(config), Request(night=parse_night(night) if night else None))
        wanted = {name: (model.path_on(run.night), model.reading) for name, model in run.models.items()}
        waiting = {name: lack for name in run.models if (lack := wait.unmarked(run, name))}

    with dump_arguments.read_each(wanted) as results:
        dumps = {name: dump for name, dump in results.items() if not isinstance(dump, DumpError)}
        queries, shared = 0, Counter[str]()
        for fused in local.fuse(dumps, dict.fromkeys(dumps, Vote()), Fusion(top_k=1)):
            queries += fused.queries
            shared.update(fused.shared_hits)
        report: dict[str, dict[str, Any]] = {}
        for name, dump in results.items():
            if isinstance(dump, DumpError):
                report[name] = {"problem": dump_arguments.refusal(name, dump) if paths else f"{name}: {dump}"}
                continue
            problem = waiting.get(name) or (None if dump.summary.rows_kept else "It holds no hits.")
            report[name] = {
                "problem": problem and f"{name}: {problem}",
                "files": dump.file_count,
                **dump.summary.model_dump(),
                "coverage": dump.summary.queries / max(queries, 1),
                "shared_hits": shared[name] / max(dump.summary.rows_kept, 1) if len(dumps) > 1 else None,
                "sample": _sample(dump),
                "bad_rows": [vars(row) for row in dump.evidence.bad_rows[:5]],
            }
    if json:
        output.as_json({"queries": queries, "models": report})
    else:
        for name, dump in dumps.items():
            _describe(name, dump, report[name], queries)
    problems = [entry["problem"] for entry in report.values() if entry["problem"]]
    for problem in problems:
        output.say(f"Error: {problem}")
    raise Exit(1 if problems else 0)


def _sample(dump: "Compacted") -> list[dict[str, Any]]:
    for bucket in range(dump.buckets):
        for first in dump.lists(bucket)[:1].to_pylist():
            hits = list(zip(first["doc_ids"], first["ranks"], first["scores"], strict=True))[:3]
            return [
                {"query_id": first["query_id"], "doc_id": doc, "rank": rank, "score": score if score == score else None}
                for doc, rank, score in hits
            ]
    return []


def _describe(name: str, dump: "Compacted", entry: dict[str, Any], queries: int) -> None:
    summary = dump.summary
    orders = {"rank": f"by rank, counted from {summary.first_rank}", "position": "by position", "score": "by score"}
    directions = {"distance": "distances: lowest is best", "similarity": "similarities: highest is best", None: "none"}
    facts = {
        "format": f"{', '.join(summary.formats)}, in {dump.file_count:,} file{'s' * (dump.file_count != 1)}",
        "columns": ", ".join(f"{role} = {column}" for role, column in summary.columns.items()),
        "order": orders[summary.order],
        "scores": directions[summary.scores],
        "rows": summary.accounting,
        "coverage": f"{entry['coverage']:.1%} of the {queries:,} queries that any model has",
    }
    if entry["shared_hits"] is not None:
        facts["overlap"] = f"{entry['shared_hits']:.1%} of its hits are also another model's for the same query"
    output.line(name)
    for label, fact in facts.items():
        output.line(f"  {label:9} {fact}")
    for hit in entry["sample"]:
        score = "" if hit["score"] is None else f", score {hit['score']:g}"
        output.line(f"  {'hit':9} query {hit['query_id']!r}, rank {hit['rank']}: {hit['doc_id']!r}{score}")
    for row in entry["bad_rows"]:
        output.line(f"  {'bad row':9} {row['file']}, {row['place']}: {row['problem']}")
    output.line()
