"""`nightfuse explain`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from nightfuse.cli import options, output

if TYPE_CHECKING:
    from nightfuse.internal.analysis.explain import HitExplanation, ModelContribution


def explain(
    query_id: Annotated[str, Argument(metavar="QUERY_ID")],
    doc_id: Annotated[str | None, Argument(metavar="[DOC_ID]", help="Default: the top of the ranking.")] = None,
    top_k: Annotated[int, Option("--top-k", min=1, help="Hits to explain.")] = 10,
    night: options.Release = None,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Why a document stands where it does, or is missing."""
    from nightfuse.internal.analysis.explain import explain_query
    from nightfuse.internal.release import catalog
    from nightfuse.internal.store.table import Snapshot

    snapshot = Snapshot(options.store_of(config))
    told = explain_query(snapshot, catalog.find_release(snapshot, night), query_id, doc_id, top_k)
    if json:
        output.as_json(asdict(told))
        return
    output.line(f"Query {told.query_id}, night {told.night}, release {told.release_id}: {told.formula}")
    for standing in told.documents:
        _describe(standing)
    if not told.documents:
        output.line("The query was asked that night, but has no hits.")


def _describe(doc: "HitExplanation") -> None:
    gaps = [f"{gap:.6g} {side}" for gap, side in ((doc.gap_above, "behind"), (doc.gap_below, "ahead of")) if gap]
    around = "".join(f", {gap} the {'one above' if 'behind' in gap else 'one below'}" for gap in gaps)
    score = "" if doc.score is None else f": score {doc.score:.6f}{around}"
    output.line(f"\n{doc.rank}. {doc.doc_id}{score}" if doc.rank else f"\nNot in the ranking: {doc.doc_id}{score}")
    for reason in [f"Its best chunk is {doc.chunk_id!r}."] * bool(doc.chunk_id) + doc.reasons:
        output.line(f"  {reason}")
    rows = [
        [f"  {p.model}", p.rank, p.score and f"{p.score:.6g}", f"{p.weight:g}", f"{p.contribution:.6f}", _note(p)]
        for p in doc.parts
    ]
    output.table(["  model", "rank", "raw score", "weight", "contribution", ""], rows)


def _note(part: "ModelContribution") -> str:
    return "; ".join(filter(None, [part.chunk_id and f"as {part.chunk_id} at {part.chunk_rank}", part.note]))
