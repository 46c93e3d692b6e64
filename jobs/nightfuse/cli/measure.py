"""The commands that measure quality: `evaluate`, `tune` and `judge`.

`evaluate` and `tune` work either on a published night, through `Project`, or on dump files (the models' hits) that are
named on the command line, in which case no config is read.
"""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from nightfuse.cli import dump_arguments, options, output
from nightfuse.errors import NightfuseError

if TYPE_CHECKING:
    from nightfuse.internal.analysis.measures import Evaluator
    from nightfuse.internal.analysis.query_lists import QueryLists
    from nightfuse.internal.operations.judge import JudgementComparison
    from nightfuse.results import Evaluation, TuningResult

Paths = Annotated[
    list[str] | None,
    Argument(
        metavar=dump_arguments.PATHS_METAVAR,
        help=f"{dump_arguments.PATHS_HELP} Without paths, a published night is used.",
    ),
]
Cutoff = Annotated[
    int | None,
    Option(metavar="K", help="The k of the measures nDCG@k, P@k and R@k. The default is the config's, or else 10."),
]
IgnoreOwnId = Annotated[
    bool, Option("--ignore-own-id", help="Leave out a hit whose id equals the query's id, as BEIR's evaluation does.")
]


@dataclass(frozen=True)
class _Arguments:
    """The arguments that `evaluate` and `tune` share.

    Attributes:
        evaluation: The given options that correspond to the config's `evaluation` section.
        fusion_changes: The given options that correspond to its `fusion` section.
        weights: The values of `--weight`.
        depths: The values of `--depth`.
        scores: The values of `--scores`.
        settings: The values of `--set`.
    """

    evaluation: dict[str, Any]
    fusion_changes: dict[str, Any]
    weights: list[str] | None
    depths: list[str] | None
    scores: list[str] | None
    settings: list[str] | None

    def to_project_keywords(self) -> dict[str, Any]:
        """Return the keyword arguments for `Project.evaluate` or `Project.tune`."""
        from nightfuse.internal.operations.quality import OTHER_MODELS

        if self.scores or self.settings:
            raise NightfuseError(
                "A published night's dumps have already been read, so --scores and --set cannot apply. To read them "
                "differently, give their paths."
            )
        return {
            **self.evaluation,
            **self.fusion_changes,
            "weights": options.parse_pairs(self.weights, "--weight"),
            "depth": dump_arguments.parse_depths(self.depths, [OTHER_MODELS]),
        }

    def read_files(self, paths: list[str], night: str | None) -> tuple["QueryLists", "Evaluator"]:
        """Read the judgements, and the judged queries' lists from the dumps at `paths`."""
        from nightfuse.internal.analysis.query_lists import QueryLists
        from nightfuse.internal.config.ranking import Fusion
        from nightfuse.internal.operations.quality import load_evaluator

        if night:
            raise NightfuseError("Give either paths or --night, but not both.")
        evaluator = load_evaluator(None, self.evaluation)
        location_by_model = dump_arguments.parse_paths(paths)
        if "fused" in location_by_model:
            raise NightfuseError(
                "A model cannot be called 'fused', which is the fusion's name in the results. Give it another name, "
                f"as in mine={location_by_model['fused']}."
            )
        fusion = Fusion.parse(self.fusion_changes, "fusion")
        weightings = dump_arguments.parse_weightings(location_by_model, self.weights, self.depths)
        dumps = dump_arguments.parse_dumps(location_by_model, self.scores, self.settings)
        with dump_arguments.read_dumps(dumps, weightings, fusion) as scratch:
            lists = QueryLists.from_compacted(scratch.store, scratch.lists, weightings, fusion, evaluator.queries)
        if "top_k" not in self.fusion_changes:
            lists = lists.with_top_k_of_longest_list(evaluator.cutoff)
        return lists, evaluator


def evaluate(
    paths: Paths = None,
    qrels: options.Qrels = None,
    night: options.Release = None,
    cutoff: Cutoff = None,
    threshold: Annotated[
        int | None,
        Option(
            metavar="GRADE", help="The lowest grade that counts as relevant. The default is the config's, or else 1."
        ),
    ] = None,
    ignore_own_id: IgnoreOwnId = False,
    per_query: Annotated[
        str | None,
        Option(
            metavar="FILE",
            help="Also write each query's measures to this file, which must end in `.csv`, `.jsonl` or `.parquet`.",
        ),
    ] = None,
    weight: options.Weights = None,
    k: options.K = None,
    phi: options.Phi = None,
    top_k: Annotated[
        int | None,
        Option(
            "--top-k",
            metavar="N",
            help="The number of hits to measure in each ranking. The default is the night's `top_k` or, for files, the "
            "length of the longest list.",
        ),
    ] = None,
    depth: options.Depth = None,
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
    """Measure whether fusion beats the best single model.

    This scores each model and the fusion against relevance judgements, tests whether the difference is significant,
    and shows what each model adds. It works on a published night or on dump files. Options such as `--weight` and
    `--method` try another fusion, without publishing it. For example:

        nightfuse evaluate bm25.trec e5.trec --qrels qrels.tsv
    """
    from nightfuse.internal.analysis.evaluate import evaluate_lists
    from nightfuse.internal.operations.destinations import check_destination

    if per_query and not per_query.lower().endswith((".csv", ".jsonl", ".parquet")):
        raise NightfuseError("--per-query takes a file that ends in .csv, .jsonl or .parquet.")
    inputs = list(dump_arguments.parse_paths(paths or []).values())
    if qrels:
        inputs.append(qrels)
    per_query_format = check_destination(per_query, None, inputs)

    evaluation = options.drop_unset(qrels=qrels, cutoff=cutoff, threshold=threshold, ignore_own_id=ignore_own_id)
    fusion_changes = options.drop_unset(
        method=method,
        normalize=normalize,
        negatives=negatives,
        k=k,
        phi=phi,
        top_k=top_k,
        document=document,
        max_chunks=max_chunks,
        merge_chunks=merge_chunks,
    )
    arguments = _Arguments(evaluation, fusion_changes, weights=weight, depths=depth, scores=scores, settings=settings)
    if paths:
        result = evaluate_lists(*arguments.read_files(paths, night))
    else:
        result = options.load_project(config).evaluate(night, **arguments.to_project_keywords())

    if per_query:
        rows = result.per_query_rows
        output.write_rows(per_query, per_query_format, rows.schema, [rows])
    if json:
        output.print_json(result)
    else:
        _print_evaluation(result)


def _describe_queries(count: int, is_model_labelled: bool) -> str:
    return f"{count:,} model-labelled queries" if is_model_labelled else f"{count:,} judged queries"


def _print_evaluation(result: "Evaluation") -> None:
    for finding in result.findings:
        output.print_line(finding)
    output.print_line()

    gain_by_model = {name: f"{gain.difference:+.4f}" for name, gain in result.leave_one_out.items()}
    gain_by_model |= {name: f"would add {gain.difference:+.4f}" for name, gain in result.would_add.items()}
    rows = []
    for system, measures in result.systems.items():
        values = [f"{value:.4f}" for value in measures.values()]
        judged_share = f"{result.judged_share[system]:.0%}"
        rows.append([system, *values, judged_share, result.unanswered[system], gain_by_model.get(system, "")])
    header = [
        _describe_queries(result.judged_queries, result.model_labelled),
        # These are the names of the measures. `verdict` is the significance test of fusion against the best model.
        *result.systems["fused"],
        result.verdict.measure.replace("nDCG", "judged"),  # For example, judged@10 is the top 10's judged share.
        "unanswered",
        "adds to the fusion",
    ]
    output.print_table(header, rows)
    output.print_query_differences(["worst queries", "fused", "best model"], result.verdict.worst)


def tune(
    paths: Paths = None,
    qrels: options.Qrels = None,
    night: options.Release = None,
    cutoff: Cutoff = None,
    ignore_own_id: IgnoreOwnId = False,
    weight: options.Weights = None,
    k: options.K = None,
    phi: options.Phi = None,
    depth: options.Depth = None,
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
    """Learn the models' weights and depth from relevance judgements.

    The learned settings are tested on queries that they were not learned from, and are advised only if they beat the
    current ones. Those are the night's settings, as changed by options such as `--weight`. A `--depth` that you give is
    kept. For a reranked night, `rerank.weight` is learned too. The result ends with settings to put into the config,
    and nothing is published. For example:

        nightfuse tune --qrels qrels.tsv
    """
    from nightfuse.internal.analysis.tune import tune_dumps

    evaluation = options.drop_unset(qrels=qrels, cutoff=cutoff, ignore_own_id=ignore_own_id)
    fusion_changes = options.drop_unset(
        method=method,
        normalize=normalize,
        k=k,
        phi=phi,
        document=document,
        max_chunks=max_chunks,
        merge_chunks=merge_chunks,
    )
    arguments = _Arguments(evaluation, fusion_changes, weights=weight, depths=depth, scores=scores, settings=settings)
    if paths:
        lists, evaluator = arguments.read_files(paths, night)
        with output.show_progress("Tuning") as on_progress:
            result = tune_dumps(lists, evaluator, on_progress)
    else:
        with options.load_project_with_progress(config, "Tuning") as project:
            result = project.tune(night, **arguments.to_project_keywords())

    if json:
        output.print_json(result)
    else:
        _print_tuning(result)
        _print_chosen_settings(result)


def _print_tuning(result: "TuningResult") -> None:
    from nightfuse.internal.analysis.folds import FOLDS

    for finding in result.findings:
        output.print_line(finding)
    output.print_line()
    score_by_settings = {
        f"learned weights, on held-out queries ({FOLDS} folds, {result.repeats} times)": result.cross_validated,
        "the current settings": result.current,
        "RRF with k = 60 and equal weights": result.plain_rrf,
        f"{result.best_single}, the best single model": result.best_single_score,
    }
    if result.rerank:
        score_by_settings["reranked with a learned weight, on held-out queries"] = result.rerank.cross_validated
        score_by_settings["reranked with the current weight"] = result.rerank.current
    header = [_describe_queries(result.queries, result.model_labelled), result.measure]
    output.print_table(header, [[label, f"{score:.4f}"] for label, score in score_by_settings.items()])


def _print_chosen_settings(result: "TuningResult") -> None:
    """Print the settings as YAML that can be merged into the config."""
    import yaml

    chosen = result.chosen
    depths = chosen.depth if isinstance(chosen.depth, dict) else dict.fromkeys(chosen.weights, chosen.depth)
    models: dict[str, dict[str, float]] = {name: {"weight": weight} for name, weight in chosen.weights.items()}
    for name, depth in depths.items():
        if depth:
            models[name]["depth"] = depth
    settings: dict[str, Any] = {"fusion": chosen.fusion, "models": models}
    new_rerank_weight = result.rerank.chosen if result.rerank and result.rerank.advises_change else None

    output.print_line()
    if result.advises_change:
        output.print_line("# Remove `method`, `k`, `phi`, `negatives` and `normalize` wherever your config has them.")
        output.print_line("# Then add the settings below, and keep everything else as it is.")
        if result.rerank:
            output.print_line("# The reranker will get other hits. Publish the night, and tune again for its weight.")
    elif new_rerank_weight is not None:
        output.print_line("# Add `weight` to your config's `rerank` section. The other settings are the current ones.")
        settings["rerank"] = {"weight": new_rerank_weight}
    else:
        output.print_line("# These are the current settings.")
    for line in yaml.safe_dump(settings, default_flow_style=None, sort_keys=False, allow_unicode=True).splitlines():
        output.print_line(line)


def judge(
    file: Annotated[
        str,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="The file to write. It must end in `.tsv`, `.csv` or `.jsonl`, or in `.txt` for TREC's format.",
        ),
    ] = "model-labelled.tsv",
    queries: Annotated[int, Option(metavar="N", min=1, help="The number of questions to sample.")] = 250,
    depth: Annotated[
        int, Option(metavar="N", min=1, max=1000, help="The number of each model's top hits to grade for a question.")
    ] = 10,
    estimate: Annotated[
        bool, Option("--estimate", help="Only say how many requests are needed, and send none.")
    ] = False,
    qrels: Annotated[
        str | None,
        Option(
            metavar="FILE",
            help="Real judgements to compare the chat model's with. The default is the config's `evaluation.qrels`.",
        ),
    ] = None,
    night: options.Release = None,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Have a chat model write relevance judgements.

    Use this if you have no judgements for `evaluate` and `tune`. The model in the config's `judge` section grades the
    top hits of a sample of the night's questions, so the night must have `texts`. Grades are cached, and results that
    rest on them are marked as model-labelled. For example:

        nightfuse judge --queries 100 --estimate
    """
    from nightfuse.internal.operations.judge import JudgingJob

    job = JudgingJob(options.load_project(config).config, file, night, queries=queries, depth=depth, qrels=qrels)
    if job.judge_also_reranked:
        output.print_warning("This model also reranked the night, so its judgements will favour the reranking.")
    output.print_message(
        f"The sample has {job.estimate.queries:,} questions. It needs {job.estimate.requests:,} requests, and "
        f"{job.estimate.cached:,} pairs are already cached."
    )
    if estimate:
        if json:
            output.print_json(job.estimate)
        return

    with output.show_progress("Grading") as on_progress:
        result = job.run(on_progress)
    if json:
        summary = asdict(job.estimate) | {"output": result.location, "pairs": result.pairs}
        if result.comparison:
            summary["agreement"] = result.comparison.agreement
        output.print_json(summary)
        return
    output.print_line(f"Wrote {result.pairs:,} model-labelled judgements for {result.queries:,} questions to {file}.")
    if result.comparison:
        _print_comparison(result.comparison)


def _print_comparison(comparison: "JudgementComparison") -> None:
    agreement = comparison.agreement
    output.print_line(
        f"The model agrees with the real judgements on {agreement.share:.0%} of {agreement.pairs:,} pairs from "
        f"{agreement.queries:,} questions (Cohen's kappa {agreement.kappa:.2f}), and finds {agreement.found:.0%} of "
        "the relevant ones."
    )
    if agreement.kendall_tau is None:
        output.print_line("Kendall's tau is undefined, because one set of judgements scores all systems the same.")
    else:
        output.print_line(f"The two orders of the systems have a Kendall's tau of {agreement.kendall_tau:.2f}.")
    output.print_line(f"By the real judgements: {comparison.real_finding}")
    output.print_line(f"By the model's judgements: {comparison.model_finding}")
