"""`nightfuse evaluate` and `nightfuse tune`."""

import json as jsonlib
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from nightfuse.cli import dump_arguments, options, output
from nightfuse.errors import NightfuseError

if TYPE_CHECKING:
    from nightfuse.analysis.measures import Judge
    from nightfuse.analysis.query_lists import QueryLists
    from nightfuse.store.manifest import Manifest
    from nightfuse.store.store import Store

Paths = Annotated[list[str] | None, Argument(metavar=dump_arguments.PATHS, help="Default: a published night.")]
QrelsFile = Annotated[str | None, Option("--qrels", metavar="FILE", help="TREC, BEIR or CSV. Default: the config's.")]
Cutoff = Annotated[int | None, Option(help="The k of nDCG@k, P@k and R@k. Default: 10.")]
Threshold = Annotated[int | None, Option(help="The lowest grade that counts as relevant. Default: 1.")]


def _judge(configured: dict[str, Any], **given: object) -> "Judge":
    from nightfuse.analysis import qrels
    from nightfuse.analysis.measures import Judge
    from nightfuse.config.loading import absolute
    from nightfuse.config.project import Judgements

    wanted = configured | options.given(**given)
    if "qrels" not in wanted:
        raise NightfuseError("This needs relevance judgements. Name them with --qrels, or `evaluation.qrels`.")
    settings = Judgements.checked(wanted, "evaluation")
    return Judge(qrels.read(absolute(settings.qrels)), settings.cutoff, settings.threshold)


def _of_night(
    config: Path | None, night: str | None, **given: object
) -> tuple["Store", "Manifest", "Judge", list[str]]:
    from nightfuse.config.loading import load
    from nightfuse.release import catalog
    from nightfuse.store.table import Snapshot

    loaded = load(config)
    judge = _judge(loaded.evaluation.model_dump() if loaded.evaluation else {}, **given)
    store = options.store_of(config)
    return (
        store,
        catalog.find(Snapshot(store), night),
        judge,
        [name for name, model in loaded.models.items() if not model.weight],
    )


def _of_files(
    paths: list[str], night: str | None, judge: "Judge", fusion: dict[str, object], **given: Any
) -> "QueryLists":
    from nightfuse.analysis.query_lists import QueryLists
    from nightfuse.config.ranking import Fusion
    from nightfuse.lists.packed import lengths_of

    models, settings = dump_arguments.named(paths), Fusion.checked(fusion, "fusion")
    if night:
        raise NightfuseError("Give either paths or --night.")
    if "fused" in models:
        raise NightfuseError(f"A model cannot be called 'fused'. Give it another name, as in mine={models['fused']}.")
    votes = dump_arguments.votes(models, given.get("weight"), given["depth"])
    readings = dump_arguments.readings(models, given["scores"], given["settings"])
    with dump_arguments.read_all(models, readings, votes, settings) as dumps:
        query_lists = QueryLists.of(dumps.store, dumps.lists, votes, settings, judge.queries)
    longest = max(int(lengths_of(lists).max(initial=judge.cutoff)) for lists in query_lists.lists.values())
    return replace(query_lists, fusion=settings.model_copy(update={"top_k": fusion.get("top_k", longest)}))


def evaluate(
    paths: Paths = None,
    qrels: QrelsFile = None,
    night: options.Release = None,
    cutoff: Cutoff = None,
    threshold: Threshold = None,
    weight: options.Weights = None,
    k: options.K = None,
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
    from nightfuse.analysis import evaluate

    fusion = options.given(method=method, normalize=normalize, negatives=negatives, k=k, top_k=top_k)
    fusion |= options.given(document=document, max_chunks=max_chunks, merge_chunks=merge_chunks or None)
    judging = {"qrels": qrels, "cutoff": cutoff, "threshold": threshold}
    if paths:
        judge = _judge({}, **judging)
        query_lists = _of_files(
            paths, night, judge, fusion, weight=weight, depth=depth, scores=scores, settings=settings
        )
        result = evaluate.evaluate(query_lists, judge)
    elif fusion or weight or depth or scores or settings:
        raise NightfuseError("A published night is evaluated as it was fused. To try other settings, give paths.")
    else:
        result = evaluate.of_release(*_of_night(config, night, **judging))
    if json:
        output.as_json(result.model_dump(mode="json"))
        return
    for finding in result.findings:
        output.line(finding)
    output.line()
    gains = {name: f"{verdict.difference:+.4f}" for name, verdict in result.leave_one_out.items()}
    output.table(
        [f"{result.judged_queries:,} judged queries", *result.systems["fused"], "unanswered", "adds to the fusion"],
        [
            [name, *(f"{value:.4f}" for value in measures.values()), result.unanswered[name], gains.get(name, "")]
            for name, measures in result.systems.items()
        ],
    )
    if result.verdict.worst:
        output.line()
        rows = [[loss.query_id, f"{loss.ours:.4f}", f"{loss.theirs:.4f}"] for loss in result.verdict.worst]
        output.table(["worst queries", "fused", "best model"], rows)


def tune(
    paths: Paths = None,
    qrels: QrelsFile = None,
    night: options.Release = None,
    cutoff: Cutoff = None,
    depth: dump_arguments.Depth = None,
    document: options.Document = None,
    max_chunks: options.MaxChunks = None,
    merge_chunks: options.MergeChunks = False,
    scores: dump_arguments.Scores = None,
    settings: dump_arguments.Set = None,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Search method, k and weights, with cross-validation."""
    from nightfuse.analysis import tune
    from nightfuse.analysis.query_lists import QueryLists

    chunking = options.given(document=document, max_chunks=max_chunks, merge_chunks=merge_chunks or None)
    if paths:
        judge = _judge({}, qrels=qrels, cutoff=cutoff)
        query_lists = _of_files(paths, night, judge, chunking, depth=depth, scores=scores, settings=settings)
    elif depth or scores or settings or chunking:
        raise NightfuseError("A published night's lists are tuned as they were read. For other settings, give paths.")
    else:
        store, release, judge, idle = _of_night(config, night, qrels=qrels, cutoff=cutoff)
        query_lists = QueryLists.of_release(store, release, judge.queries, idle)
    with output.progress("tuning") as advance:
        tuned = tune.tune(query_lists, judge, advance)
    if json:
        output.as_json(asdict(tuned) | {"verdict": tuned.verdict.model_dump(mode="json")})
        return
    output.line(tuned.verdict.sentence("Tuned fusion"))
    output.line()
    rows = {
        f"tuned, on held-out queries ({tune.FOLDS} folds, {tune.REPEATS} times)": tuned.cross_validated,
        "RRF with k = 60 and equal weights": tuned.plain_rrf,
        f"{tuned.best_single}, the best single model": tuned.best_single_score,
    }
    output.table([f"{tuned.queries:,} judged queries", tuned.measure], [[name, f"{x:.4f}"] for name, x in rows.items()])
    output.line(f"\n# Of {tuned.settings_tried} settings, the simplest that no other beats beyond chance.")
    output.line(f"# {tuned.chosen_in_folds:.0%} of the folds chose it too. Keep each model's other settings.")
    output.line(f"fusion: {{{', '.join(f'{name}: {value}' for name, value in tuned.chosen.fusion.items())}}}")
    output.line("models:")
    for name, weight in tuned.chosen.weights.items():
        output.line(
            f"  {name if name.replace('-', '_').isidentifier() else jsonlib.dumps(name)}: {{weight: {weight:g}}}"
        )
