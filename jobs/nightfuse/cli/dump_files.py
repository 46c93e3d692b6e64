"""The commands that work directly on dump files, and need neither a store nor Java: `fuse` and `check`.

A dump is one model's files of hits. `dump_arguments` parses their paths and reads them.
"""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from nightfuse.cli import dump_arguments, options, output
from nightfuse.errors import NightfuseError

if TYPE_CHECKING:
    from nightfuse.internal.operations.check import CheckResult, DumpReport
    from nightfuse.internal.operations.check_texts import TextReport

_MAX_SKIPPED_FILES_SHOWN = 10
_MAX_SCOPES_SHOWN = 3
_MAX_TEXT_SHOWN = 80
# This is wide enough for each model's read options to fit on a line.
_YAML_WIDTH = 200


def fuse(
    paths: Annotated[list[str], Argument(metavar=dump_arguments.PATHS_METAVAR, help=dump_arguments.PATHS_HELP)],
    weight: options.Weights = None,
    k: options.K = None,
    phi: options.Phi = None,
    top_k: options.TopK = None,
    depth: options.Depth = None,
    method: options.Method = None,
    normalize: options.Normalize = None,
    negatives: options.Negatives = None,
    document: options.Document = None,
    max_chunks: options.MaxChunks = None,
    merge_chunks: options.MergeChunks = False,
    score_details: Annotated[
        bool,
        Option(
            "--score-details",
            help="Add what each model contributed to each hit. Only `jsonl` and `parquet` can hold this.",
        ),
    ] = False,
    scores: dump_arguments.Scores = None,
    settings: dump_arguments.Set = None,
    format: options.Format = None,
    file: options.OutputFile = None,
) -> None:
    """Fuse dump files, and write the rankings to a file or to standard output.

    This needs no config, and publishes nothing. By default it uses Reciprocal Rank Fusion with k = 60 and equal
    weights, and keeps the top 100 hits of each query. For example:

        nightfuse fuse bm25.trec e5=dumps/e5 --weight e5=2 -o fused.trec
    """
    from nightfuse.internal.config.ranking import Fusion
    from nightfuse.internal.fusion.kernel import FusionCounts, build_ranking_schema
    from nightfuse.internal.operations.destinations import check_destination

    location_by_model = dump_arguments.parse_paths(paths)
    weightings = dump_arguments.parse_weightings(location_by_model, weight, depth)
    dumps = dump_arguments.parse_dumps(location_by_model, scores, settings)
    fusion_settings = options.drop_unset(
        method=method,
        normalize=normalize,
        negatives=negatives,
        k=k,
        phi=phi,
        top_k=top_k,
        score_details=score_details,
        document=document,
        max_chunks=max_chunks,
        merge_chunks=merge_chunks,
    )
    fusion = Fusion.parse(fusion_settings, "fuse")
    format = check_destination(file, format, location_by_model.values())

    weighted_dumps = {name: dump for name, dump in dumps.items() if weightings[name].weight}
    counts = FusionCounts()
    with dump_arguments.read_dumps(weighted_dumps, weightings, fusion) as scratch:
        output.write_rows(file, format, build_ranking_schema(fusion), scratch.fuse_rows(weightings, fusion, counts))
    for name in weighted_dumps:
        if len(weighted_dumps) > 1 and not counts.shared_hits[name]:
            output.print_warning(f"{name} shares no hit with any other model. Do they use the same query and doc ids?")


def check(
    paths: Annotated[
        list[str] | None,
        Argument(
            metavar=dump_arguments.PATHS_METAVAR,
            help=f"{dump_arguments.PATHS_HELP} Without paths, the config's dumps for one night are checked.",
        ),
    ] = None,
    night: Annotated[
        str | None,
        Option(metavar="YYYY-MM-DD", help="The night whose dumps to check, in place of paths. The default is tonight."),
    ] = None,
    scores: dump_arguments.Scores = None,
    settings: dump_arguments.Set = None,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Show how dumps are read, and what is wrong with them.

    For each dump, this reads every row and shows the format, columns and order that it found, with a few hits. It then
    prints the settings that would have later nights read in the same way. Without paths, it also shows how the
    questions and the corpus are read, and how many of the dumps' ids they match. It publishes nothing. The exit code is
    1 if a dump or a file of texts has a problem. For example:

        nightfuse check bm25.trec e5=dumps/e5
    """
    from nightfuse.internal.config.loading import load_config, parse_night
    from nightfuse.internal.operations.check import check_dumps, check_night

    if (paths and night) or (not paths and (scores or settings)):
        raise NightfuseError(
            "Give either paths, with any --set and --scores, or --night, which takes the paths and their settings from "
            "the config."
        )
    with output.show_progress("Reading") as on_progress:
        if paths:
            dumps = dump_arguments.parse_dumps(dump_arguments.parse_paths(paths), scores, settings)
            result = check_dumps(dumps, on_progress)
        else:
            result = check_night(load_config(config), parse_night(night) if night else None, on_progress)

    problems = {}
    for name in result.models:
        if name in result.problems:
            problems[name] = f"{name}: {output.format_error(result.problems[name], name if paths else None)}"
    for kind, text_report in result.texts.items():
        if text_report.problem:
            problems[f"texts.{kind}"] = f"texts.{kind}: {text_report.problem}"
    if json:
        output.print_json(_arrange_check_for_json(result, problems))
    else:
        for name, report in result.reports.items():
            _print_dump_report(name, report, result.queries)
        for kind, text_report in result.texts.items():
            _print_text_report(kind, text_report)
        _print_pinned_options(result)
    for problem in problems.values():
        output.print_error(problem)
    if problems:
        raise Exit(1)


def _arrange_check_for_json(result: "CheckResult", problems: dict[str, str]) -> dict[str, Any]:
    """Put each model's problem and report into one flat object. A dump that could not be read has only `problem`."""
    models: dict[str, dict[str, Any]] = {}
    for name in result.models:
        models[name] = {"problem": problems.get(name)}
        report = result.reports.get(name)
        if report:
            models[name] |= {
                "files": report.files,
                "passed_over": report.skipped_files,
                "pins": report.pinned_options,
                **report.summary.model_dump(),
                "coverage": report.coverage,
                "shared_hits": report.shared_hits,
                "sample": report.sample,
                "bad_rows": report.bad_rows,
            }
    arranged = {"queries": result.queries, "models": models}
    if result.texts:
        arranged["texts"] = {kind: asdict(report) for kind, report in result.texts.items()}
    return arranged


def _print_dump_report(name: str, report: "DumpReport", all_queries: int) -> None:
    summary = report.summary
    orders = {"rank": f"by rank, counted from {summary.first_rank}", "position": "by position", "score": "by score"}
    directions = {
        "distance": "distances, so the lowest is best",
        "similarity": "similarities, so the highest is best",
        None: "none",
    }
    facts = [
        ("format", f"{', '.join(summary.formats)}, in {_count_files(report.files)}"),
        # A role is what a column holds, such as `query_id` or `score`.
        ("columns", ", ".join(f"{role} = {column}" for role, column in summary.columns.items())),
        ("order", orders[summary.order]),
        ("scores", directions[summary.scores]),
        ("rows", summary.row_counts_text),
        ("coverage", f"{report.coverage:.1%} of the {all_queries:,} queries that any model has"),
    ]
    if report.shared_hits is not None:
        facts.append(("overlap", f"{report.shared_hits:.1%} of its hits are also another model's for the same query"))
    if report.skipped_files:
        facts.append(("not read", _list_skipped_files(report.skipped_files)))
    for hit in report.sample:
        score = "" if hit["score"] is None else f", score {hit['score']:g}"
        facts.append(("hit", f"query {hit['query_id']!r}, rank {hit['rank']}: {hit['doc_id']!r}{score}"))
    for row in report.bad_rows:
        facts.append(("bad row", f"{row['file']}, {row['place']}: {row['problem']}"))

    _print_facts(name, facts)


def _print_text_report(kind: str, report: "TextReport") -> None:
    facts = [("path", report.path if report.files else f"{report.path}, which has no complete files yet")]
    if report.sample:
        facts.append(("format", f"{', '.join(report.formats)}, in {_count_files(report.files)}"))
        facts.append(("columns", ", ".join(f"{role} = {column}" for role, column in report.columns.items())))
        facts.append(("rows", f"{report.rows:,}"))
        facts.append(("text", f"{report.sample['id']!r}: {report.sample['text'][:_MAX_TEXT_SHOWN]!r}"))
    if report.sample_metadata:
        values = [f"{name} = {repr(value)[:_MAX_TEXT_SHOWN]}" for name, value in report.sample_metadata.items()]
        facts.append(("metadata", ", ".join(values)))
    if report.scopes:
        largest = ", ".join(map(repr, list(report.scopes)[:_MAX_SCOPES_SHOWN]))
        scoped_count = sum(report.scopes.values())
        facts.append(("scopes", f"{len(report.scopes):,}, such as {largest}, for {scoped_count:,} of the questions"))
    if report.matched_ids:
        ids = "query ids" if kind == "queries" else "document ids"
        example = f", but not {report.example_missing_id!r}" if report.example_missing_id else ""
        facts.append(("matches", f"{report.matched_ids:,} of the dumps' {report.dump_ids:,} {ids}{example}"))
    _print_facts(f"texts.{kind}", facts)


def _count_files(count: int) -> str:
    return "1 file" if count == 1 else f"{count:,} files"


def _print_facts(heading: str, facts: list[tuple[str, str]]) -> None:
    output.print_line(heading)
    for label, fact in facts:
        output.print_line(f"  {label:9} {fact}")
    output.print_line()


def _list_skipped_files(names: list[str]) -> str:
    text = ", ".join(names[:_MAX_SKIPPED_FILES_SHOWN])
    if len(names) > _MAX_SKIPPED_FILES_SHOWN:
        text += f" and {len(names) - _MAX_SKIPPED_FILES_SHOWN:,} more"
    return text


def _print_pinned_options(result: "CheckResult") -> None:
    import yaml

    models = {name: report.pinned_options for name, report in result.reports.items() if report.summary.rows_kept}
    if not models:
        return
    output.print_line("# To have every night's dumps read in this way, merge these settings into the config.")
    output.print_line(
        yaml.safe_dump(
            {"models": models}, default_flow_style=None, sort_keys=False, allow_unicode=True, width=_YAML_WIDTH
        )
    )
