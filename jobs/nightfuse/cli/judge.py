"""`nightfuse judge`."""

import csv
import io
import json as jsonlib
import re
from dataclasses import replace
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from nightfuse.cli import options, output, quality
from nightfuse.errors import NightfuseError

if TYPE_CHECKING:
    from nightfuse.internal.analysis.measures import Evaluator
    from nightfuse.internal.analysis.qrels import Qrels
    from nightfuse.internal.analysis.query_lists import QueryLists

_COLUMNS = ("query_id", "doc_id", "relevance", "origin")


def judge(
    file: Annotated[
        str, Option("--output", "-o", metavar="FILE", help="Ending in .tsv, .csv or .jsonl, or .txt for TREC's form.")
    ] = "model-labelled.tsv",
    queries: Annotated[int, Option(min=1, help="Questions to sample.")] = 250,
    depth: Annotated[int, Option(min=1, max=1000, help="Hits to pool from each model.")] = 10,
    estimate: Annotated[bool, Option("--estimate", help="Only say how many requests it takes.")] = False,
    qrels: Annotated[
        str | None, Option(metavar="FILE", help="Real judgements to compare with. Default: the config's.")
    ] = None,
    night: options.Release = None,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Have a chat model grade a sample of a night's hits, and write judgements."""
    from nightfuse.internal import files
    from nightfuse.internal.analysis import llm_judge
    from nightfuse.internal.analysis.qrels import is_model_labelled
    from nightfuse.internal.analysis.query_lists import QueryLists
    from nightfuse.internal.config.loading import absolute_location, load_config
    from nightfuse.internal.release import catalog
    from nightfuse.internal.store.table import Snapshot

    loaded, target = load_config(config), absolute_location(file)
    if loaded.judge is None:
        raise NightfuseError("This needs a chat model. Add `judge: {endpoint: ADDRESS, model: NAME}` to the config.")
    if files.exists(target) and not (files.info(target).is_file and is_model_labelled(target)):
        raise NightfuseError(f"{file} was not written by `judge`, and is left as it is. Name another file with -o.")
    has_real = qrels or (
        loaded.evaluation and files.exists(loaded.evaluation.qrels) and loaded.evaluation.qrels != target
    )
    real = quality.judge_of(config, qrels=qrels) if has_real else None
    snapshot, idle = Snapshot(options.store_of(config)), [name for name, one in loaded.models.items() if not one.weight]
    release = catalog.find_release(snapshot, night)
    if release.rerank and release.rerank.model == loaded.judge.model:
        output.say("warning: this model also reranked the night, so its judgements will favour the reranking.")
    pool = llm_judge.build_pool(snapshot, release, idle, queries, depth)
    _lines(target, {query: dict.fromkeys(docs, 0) for query, docs in pool.hits.items()})  # before anything is paid for
    grading = llm_judge.PoolGrader(snapshot, release, pool, loaded.judge)
    told: dict[str, Any] = {
        "queries": len(pool.hits),
        "cached": grading.cached_pairs,
        "requests": grading.requests_needed,
    }
    output.say(
        f"{len(pool.hits):,} questions; {grading.cached_pairs:,} pairs are cached; {grading.requests_needed:,} requests to send"
    )
    lines = []
    if not estimate:
        with output.progress("grading") as advance:
            graded = grading.grade_pool(advance)
        files.write(target, _lines(target, graded).encode())
        told |= {"output": target, "pairs": sum(map(len, graded.values()))}
        lines = [f"Wrote {told['pairs']:,} model-labelled judgements for {len(graded):,} questions to {file}."]
        if real and not real.model_labelled:
            told["agreement"], said = _compared(
                graded, real, QueryLists.from_release(snapshot.store, release, graded, idle)
            )
            lines += said
    if json:
        output.as_json(told)
    for line in [] if json else lines:
        output.line(line)


def _lines(target: str, graded: "Qrels") -> str:
    from nightfuse.internal.analysis.qrels import MODEL_LABELLED_TAG

    rows = [
        (query, doc, grade, MODEL_LABELLED_TAG) for query, grades in graded.items() for doc, grade in grades.items()
    ]
    if target.lower().endswith(".jsonl"):
        return "".join(jsonlib.dumps(dict(zip(_COLUMNS, row, strict=True))) + "\n" for row in rows)
    if PurePosixPath(target.lower()).suffix not in ("", ".tsv", ".csv", ".txt", ".trec", ".qrels"):
        raise NightfuseError("Name a file that ends in .tsv, .csv or .jsonl, or in .txt for TREC's form.")
    is_table = target.lower().endswith((".tsv", ".csv"))
    for name in (name for row in rows for name in row[:2]):
        if re.search(r"^(?!-\d+$)[=+\-@]" if is_table else r"\s", name):
            raise NightfuseError(
                f"The id {name!r} cannot safely stand in that format. Name a file that ends in .jsonl."
            )
    if not is_table:
        return "".join(f"{query} {mark} {doc} {grade}\n" for query, doc, grade, mark in rows)
    text = io.StringIO()
    csv.writer(text, delimiter="," if target.lower().endswith(".csv") else "\t", lineterminator="\n").writerows(
        [_COLUMNS, *rows]
    )
    return text.getvalue()


def _compared(graded: "Qrels", real: "Evaluator", lists: "QueryLists") -> tuple[dict[str, Any], list[str]]:
    from scipy.stats import kendalltau

    from nightfuse.internal.analysis import evaluate, llm_judge

    agreed = llm_judge.measure_agreement(
        graded, (real := lists.adapt_evaluator(real)).qrels, real.threshold, real.to_document_id or str
    )
    shared = sorted(graded.keys() & real.qrels.keys())
    by_real = replace(real, qrels={query: real.qrels[query] for query in shared})
    by_model = replace(
        real, qrels={query: graded[query] for query in shared}, threshold=1, model_labelled=True, to_document_id=None
    )
    true, said = (evaluate.evaluate_lists(lists.select_queries(shared), each) for each in (by_real, by_model))
    tau = kendalltau(
        *([system[real.main_measure] for system in each.systems.values()] for each in (true, said))
    ).statistic
    told = vars(agreed) | {"queries": len(shared), "kendall_tau": float(tau) if tau == tau else None}
    return told | {"verdict": said.verdict.verdict, "real_verdict": true.verdict.verdict}, [
        f"On {agreed.pairs:,} pairs of {len(shared):,} questions, it agrees with the real judgements in "
        f"{agreed.share:.0%} (Cohen's kappa {agreed.kappa:.2f}), and finds {agreed.found:.0%} of the relevant ones.",
        f"The two order the systems with a Kendall's tau of {tau:.2f}.",
        f"By the real judgements: {true.findings[0]}",
        f"By the model's: {said.findings[0]}",
    ]
