"""`nightfuse fuse`."""

from typing import Annotated

from typer import Argument, Option

from nightfuse.cli import dump_arguments, options, output


def fuse(
    paths: Annotated[list[str], Argument(metavar=dump_arguments.PATHS, help="A file, folder or glob for each model.")],
    weight: options.Weights = None,
    k: options.K = None,
    phi: options.Phi = None,
    top_k: options.TopK = None,
    depth: dump_arguments.Depth = None,
    method: options.Method = None,
    normalize: options.Normalize = None,
    negatives: options.Negatives = None,
    document: options.Document = None,
    max_chunks: options.MaxChunks = None,
    merge_chunks: options.MergeChunks = False,
    score_details: Annotated[bool, Option("--score-details", help="Add each model's part (jsonl, parquet).")] = False,
    scores: dump_arguments.Scores = None,
    settings: dump_arguments.Set = None,
    format: options.Format = None,
    file: options.OutputFile = None,
) -> None:
    """Fuse dumps at once. By default: RRF with k = 60, equal weights, the top 100."""
    from nightfuse.cli import results
    from nightfuse.internal.config.ranking import Fusion
    from nightfuse.internal.fusion import kernel

    models = dump_arguments.named(paths)
    weightings = dump_arguments.weightings(models, weight, depth)
    read_options_by_model = dump_arguments.read_options_by_model(models, scores, settings)
    fusion = Fusion.parse(
        options.given(
            method=method,
            normalize=normalize,
            negatives=negatives,
            k=k,
            phi=phi,
            top_k=top_k,
            score_details=score_details,
        )
        | {"document": document, "max_chunks": max_chunks, "merge_chunks": merge_chunks},
        "fuse",
    )
    format = results.format_of(file, format, models.values())
    counts, fused_lists = (
        kernel.FusionCounts(),
        {name: path for name, path in models.items() if weightings[name].weight},
    )
    with dump_arguments.read_all(fused_lists, read_options_by_model, weightings, fusion) as dumps:
        results.deliver(file, format, kernel.build_ranking_schema(fusion), dumps.fuse_rows(weightings, fusion, counts))
    for name in fused_lists if len(fused_lists) > 1 else []:
        if not counts.shared_hits[name]:
            output.say(f"warning: {name} shares no hit with any other model. Do they use the same query and doc ids?")
