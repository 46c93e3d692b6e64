"""`nightfuse show` and `nightfuse export`."""

from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option

from nightfuse.cli import options, output
from nightfuse.errors import NightfuseError


def show(
    query_id: Annotated[str, Argument(metavar="QUERY_ID")],
    top_k: Annotated[int, Option("--top-k", min=1, help="Hits to show.")] = 10,
    night: options.Release = None,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Show a query's published ranking."""
    from nightfuse import reader

    opened = reader.open(options.store_of(config).root, night)
    release, hits = opened.manifest, opened.top_k(query_id, top_k)
    if json:
        about = {"night": release.night, "release_id": release.release_id, "degraded": release.degraded}
        output.as_json({"query_id": query_id, **about, "hits": [asdict(hit) for hit in hits]})
        return
    degraded = f", degraded: without {', '.join(release.missing_models)}" if release.degraded else ""
    output.line(f"Query {query_id}, night {release.night}, release {release.release_id}{degraded}")
    models = sorted(release.fused_lists) if release.fusion.score_details else []
    reranked = ["fused_rank", "rerank_score"] if release.rerank else []
    chunked, rows = ["chunk_id"] * release.fusion.merge_chunks, []
    for hit in hits:
        moved = [hit.fused_rank, hit.rerank_score and f"{hit.rerank_score:.4g}"] if reranked else []
        ranks = {part["model"]: part["rank"] for part in hit.details or []}
        rows.append(
            [hit.rank, hit.doc_id, *[hit.chunk_id] * len(chunked), f"{hit.score:.6f}", *moved, *map(ranks.get, models)]
        )
    output.table(["rank", "doc_id", *chunked, "score", *reranked, *(f"rank in {model}" for model in models)], rows)


def export(
    top_k: Annotated[int | None, Option("--top-k", min=1, help="Hits for each query. Default: all.")] = None,
    texts: Annotated[bool, Option("--texts", help="Add the columns `question` and `text`.")] = False,
    format: options.Format = None,
    file: options.OutputFile = None,
    night: options.Release = None,
    config: options.ConfigFile = None,
) -> None:
    """Write a published night as one file."""
    import pyarrow as pa

    from nightfuse.cli import results
    from nightfuse.internal.release import catalog
    from nightfuse.internal.release.text_reader import ReleaseTexts
    from nightfuse.internal.store import table_files
    from nightfuse.internal.store.table import Snapshot
    from nightfuse.internal.takedowns import reading

    store = options.store_of(config)
    format = results.format_of(file, format, [store.root])
    snapshot = Snapshot(store)
    release = catalog.find_release(snapshot, night)
    schema, batches = table_files.release_schema(release), reading.open_rankings(snapshot, release).batches()
    if top_k:
        batches = (rows.filter(rows["rank"].to_numpy() <= top_k) for rows in batches)
    if texts:
        if format == "trec":
            raise NightfuseError("TREC's format holds no texts. Add --format jsonl, csv or parquet.")
        added_to = ReleaseTexts(store, release).add_text_columns
        schema, batches = added_to(pa.RecordBatch.from_pylist([], schema)).schema, map(added_to, batches)
    results.deliver(file, format, schema, batches)
