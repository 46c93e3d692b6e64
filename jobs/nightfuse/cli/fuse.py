"""`nightfuse fuse`."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from nightfuse.cli import dump_arguments, options, output

if TYPE_CHECKING:
    import pyarrow as pa


def fuse(
    paths: Annotated[list[str], Argument(metavar=dump_arguments.PATHS, help="A file, folder or glob for each model.")],
    weight: options.Weights = None,
    k: options.K = None,
    top_k: options.TopK = None,
    depth: dump_arguments.Depth = None,
    method: options.Method = None,
    normalize: options.Normalize = None,
    negatives: options.Negatives = None,
    score_details: Annotated[bool, Option("--score-details", help="Add each model's part (jsonl, parquet).")] = False,
    scores: dump_arguments.Scores = None,
    settings: dump_arguments.Set = None,
    format: options.Format = None,
    file: options.OutputFile = None,
) -> None:
    """Fuse dumps at once. By default: RRF with k = 60, equal weights, the top 100."""
    from nightfuse.cli import results
    from nightfuse.config.ranking import Fusion
    from nightfuse.engine import local
    from nightfuse.fusion import kernel

    models = dump_arguments.named(paths)
    votes = dump_arguments.votes(models, weight, depth)
    readings = dump_arguments.readings(models, scores, settings)
    fusion = Fusion.checked(
        options.given(
            method=method, normalize=normalize, negatives=negatives, k=k, top_k=top_k, score_details=score_details
        ),
        "fuse",
    )
    format = results.format_of(file, format, models.values())
    shared = Counter[str]()
    with dump_arguments.read_all(
        {name: models[name] for name in models if votes[name].weight}, readings, votes, fusion
    ) as dumps:

        def rows() -> Iterator["pa.RecordBatch"]:
            for fused in local.fuse(dumps, votes, fusion):
                shared.update(fused.shared_hits)
                yield fused.rows

        results.deliver(file, format, kernel.schema(fusion), rows())
    for name in dumps if len(dumps) > 1 else []:
        if not shared[name]:
            output.say(f"warning: {name} shares no hit with any other model. Do they use the same query and doc ids?")
