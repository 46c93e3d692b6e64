"""`nightfuse evaluate` and `nightfuse tune`."""

import json as jsonlib
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from nightfuse.cli import dump_arguments, options, output
from nightfuse.errors import NightfuseError

if TYPE_CHECKING:
    from nightfuse.internal.analysis.evaluate import Evaluation, RerankedRankings
    from nightfuse.internal.analysis.measures import Evaluator
    from nightfuse.internal.analysis.query_lists import QueryLists
    from nightfuse.internal.analysis.significance import QueryDifference

Paths = Annotated[list[str] | None, Argument(metavar=dump_arguments.PATHS, help="Default: a published night.")]
QrelsFile = Annotated[str | None, Option("--qrels", metavar="FILE", help="TREC, BEIR or CSV. Default: the config's.")]
Cutoff = Annotated[int | None, Option(help="The k of nDCG@k, P@k and R@k. Default: 10.")]
Threshold = Annotated[int | None, Option(help="The lowest grade that counts as relevant. Default: 1.")]
OwnId = Annotated[bool, Option("--ignore-own-id", help="Leave out a hit whose id is the query's, as BEIR does.")]
_FUSION = ("method", "normalize", "negatives", "k", "phi", "top_k", "document", "max_chunks", "merge_chunks")


def judge_of(config: Path | None, of_project: bool = True, **given: Any) -> "Evaluator":
    from nightfuse.internal.analysis.measures import Evaluator
    from nightfuse.internal.config.loading import absolute_location, load_config
    from nightfuse.internal.config.schema import EvaluationSettings

    configured = load_config(config).evaluation if of_project else None
    wanted = (configured.model_dump() if configured else {}) | options.given(**given)
    if "qrels" not in wanted:
        raise NightfuseError(
            "This needs relevance judgements. Name them with --qrels or `evaluation.qrels`, or have `nightfuse judge` "
            "make some."
        )
    return Evaluator.from_settings(
        EvaluationSettings.parse(wanted | {"qrels": absolute_location(str(wanted["qrels"]))}, "evaluation")
    )


def _read(given: dict[str, Any]) -> tuple["QueryLists", "Evaluator", "RerankedRankings | None"]:
    """From a command's options. The rankings are those of a reranked release whose settings are left as they are."""
    from nightfuse.internal.analysis import evaluate
    from nightfuse.internal.analysis.query_lists import QueryLists
    from nightfuse.internal.config.loading import load_config
    from nightfuse.internal.release import catalog
    from nightfuse.internal.store.table import Snapshot

    given = {name: value for name, value in given.items() if value is not False}
    fusion, config = options.given(**{name: given.get(name) for name in _FUSION}), given["config"]
    judging = {name: given.get(name) for name in ("qrels", "cutoff", "threshold", "ignore_own_id")}
    judge = judge_of(config, not given["paths"], **judging)
    if given["paths"]:
        return _of_files(given, judge, fusion), judge, None
    if given["scores"] or given["settings"]:
        raise NightfuseError("A published night's lists stay as they were read. To read them otherwise, give paths.")
    store = options.store_of(config)
    release = catalog.find_release(Snapshot(store), given["night"])
    idle = [name for name, model in load_config(config).models.items() if not model.weight]
    stored = QueryLists.from_release(store, release, judge.queries, idle)
    weights, depths = (
        options.pairs(given["weight"], "--weight"),
        dump_arguments.depths(stored.weightings, given["depth"]),
    )
    if fusion or weights or depths:
        return stored.with_settings(fusion, weights, depths), judge, None
    return stored, judge, evaluate.read_reranked_rankings(store, release, judge)


def _of_files(given: dict[str, Any], judge: "Evaluator", fusion: dict[str, object]) -> "QueryLists":
    from nightfuse.internal.analysis.query_lists import QueryLists
    from nightfuse.internal.config.ranking import Fusion

    models, settings = dump_arguments.named(given["paths"]), Fusion.parse(fusion, "fusion")
    if given["night"]:
        raise NightfuseError("Give either paths or --night.")
    if "fused" in models:
        raise NightfuseError(f"A model cannot be called 'fused'. Give it another name, as in mine={models['fused']}.")
    weightings = dump_arguments.weightings(models, given["weight"], given["depth"])
    read_options_by_model = dump_arguments.read_options_by_model(models, given["scores"], given["settings"])
    with dump_arguments.read_all(models, read_options_by_model, weightings, settings) as dumps:
        query_lists = QueryLists.from_compacted(dumps.store, dumps.lists, weightings, settings, judge.queries)
    return query_lists if "top_k" in fusion else query_lists.with_full_depth(judge.cutoff)


def evaluate(
    paths: Paths = None,
    qrels: QrelsFile = None,
    night: options.Release = None,
    cutoff: Cutoff = None,
    threshold: Threshold = None,
    ignore_own_id: OwnId = False,
    per_query: Annotated[
        str | None, Option(metavar="FILE", help="Write each query's figures: .csv, .jsonl or .parquet.")
    ] = None,
    weight: options.Weights = None,
    k: options.K = None,
    phi: options.Phi = None,
    top_k: Annotated[int | None, Option("--top-k", help="Hits that count. Default: the longest list.")] = None,
    depth: dump_arguments.Depth = None,
    method: options.Method = None,
    normalize: options.Normalize = None,
    negatives: options.Negatives = None,
    document: options.Document = None,
    max_chunks: options.MaxChunks = None,
    merge_chunks: options.MergeChunks = False,
    scores: dump_arguments.Scores = None,
    settings: dump_arguments.Set = None,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Is fusion better than the best single model?"""
    given = dict(locals())
    from nightfuse.cli import results
    from nightfuse.internal.analysis import evaluate

    if per_query and not per_query.lower().endswith((".csv", ".jsonl", ".parquet")):
        raise NightfuseError("--per-query takes a file that ends in .csv, .jsonl or .parquet.")
    inputs = [*dump_arguments.named(paths or []).values(), *filter(None, [qrels])]
    format = results.format_of(per_query, None, inputs)
    result = evaluate.evaluate_lists(*_read(given))
    if per_query:
        results.deliver(per_query, format, (rows := result.per_query_rows).schema, [rows])
    if json:
        output.as_json(result.model_dump(mode="json"))
    else:
        _describe(result)


def _describe(result: "Evaluation") -> None:
    for finding in result.findings:
        output.line(finding)
    output.line()
    gains = {name: f"{verdict.difference:+.4f}" for name, verdict in result.leave_one_out.items()}
    gains |= {name: f"would add {verdict.difference:+.4f}" for name, verdict in result.would_add.items()}
    judged = f"{result.judged_queries:,} {'model-labelled' if result.model_labelled else 'judged'} queries"
    top = result.verdict.measure.replace("nDCG", "judged")
    rows = []
    for name, measures in result.systems.items():
        figures = [*(f"{value:.4f}" for value in measures.values()), f"{result.judged_share[name]:.0%}"]
        rows.append([name, *figures, result.unanswered[name], gains.get(name, "")])
    output.table([judged, *result.systems["fused"], top, "unanswered", "adds to the fusion"], rows)
    list_queries(["worst queries", "fused", "best model"], result.verdict.worst)


def list_queries(columns: list[str], differences: list["QueryDifference"]) -> None:
    if differences:
        output.line()
        output.table(columns, [[one.query_id, f"{one.ours:.4f}", f"{one.theirs:.4f}"] for one in differences])


def tune(
    paths: Paths = None,
    qrels: QrelsFile = None,
    night: options.Release = None,
    cutoff: Cutoff = None,
    ignore_own_id: OwnId = False,
    weight: options.Weights = None,
    k: options.K = None,
    phi: options.Phi = None,
    depth: dump_arguments.Depth = None,
    method: options.Method = None,
    normalize: options.Normalize = None,
    document: options.Document = None,
    max_chunks: options.MaxChunks = None,
    merge_chunks: options.MergeChunks = False,
    scores: dump_arguments.Scores = None,
    settings: dump_arguments.Set = None,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Learn weights, and compare them with the current settings: the night's, or those given here."""
    given = dict(locals())
    from nightfuse.internal.analysis import tune

    query_lists, judge, _ = _read(given)
    with output.progress("tuning") as advance:
        tuned = tune.tune_weights(query_lists, judge, advance)
    if json:
        verdicts = {name: getattr(tuned, name).model_dump(mode="json") for name in ("verdict", "against_best_single")}
        output.as_json(asdict(tuned) | verdicts)
        return
    for finding in tuned.findings:
        output.line(finding)
    output.line()
    rows = {
        f"learned weights, on held-out queries ({tune.FOLDS} folds, {tuned.repeats} times)": tuned.cross_validated,
        "the current settings": tuned.current,
        "RRF with k = 60 and equal weights": tuned.plain_rrf,
        f"{tuned.best_single}, the best single model": tuned.best_single_score,
    }
    judged = f"{tuned.queries:,} {'model-labelled' if tuned.model_labelled else 'judged'} queries"
    output.table([judged, tuned.measure], [[name, f"{x:.4f}"] for name, x in rows.items()])
    if tuned.advises_change:
        output.line("\n# In place of `method`, `k`, `phi`, `negatives` and every `normalize`. Keep all other settings.")
    else:
        output.line("\n# The current settings.")
    output.line(f"fusion: {{{', '.join(f'{name}: {value}' for name, value in tuned.chosen.fusion.items())}}}")
    output.line("models:")
    for name, share in tuned.chosen.weights.items():
        output.line(
            f"  {name if name.replace('-', '_').isidentifier() else jsonlib.dumps(name)}: {{weight: {share:g}}}"
        )
