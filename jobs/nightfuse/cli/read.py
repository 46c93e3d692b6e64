"""The commands that read published rankings: `show`, `explain`, `export`, `serve` and `misses`."""

from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from nightfuse.cli import options, output
from nightfuse.errors import NightfuseError, needs_extra

if TYPE_CHECKING:
    from nightfuse.results import Hit, HitExplanation, Manifest, ModelContribution, QueryExplanation

DEFAULT_PORT = 8750

QueryId = Annotated[str, Argument(metavar="QUERY_ID", help="The query's id, as the dumps have it.")]


def show(
    query_id: QueryId,
    top_k: Annotated[int, Option("--top-k", metavar="N", min=1, help="The number of hits to show.")] = 10,
    scope: Annotated[
        str | None, Option("--scope", metavar="SCOPE", help="Show the query only if its question has this scope.")
    ] = None,
    night: options.Release = None,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Show a query's published ranking.

    If the night was fused with `score_details`, this also shows each model's rank for each hit. For example:

        nightfuse show q42 --top-k 5
    """
    reader = options.load_project(config).reader(night)
    release = reader.manifest
    hits = reader.top_k(query_id, top_k, scope=scope)
    if json:
        about_release = {"night": release.night, "release_id": release.release_id, "degraded": release.degraded}
        output.print_json({"query_id": query_id, **about_release, "hits": hits})
    else:
        _print_ranking(query_id, release, hits)


def _print_ranking(query_id: str, release: "Manifest", hits: list["Hit"]) -> None:
    title = f"Query {query_id}, night {release.night}, release {release.release_id}"
    if release.degraded:
        title += f", degraded: without {', '.join(release.missing_models)}"
    output.print_line(title)

    columns: dict[str, list[object]] = {"rank": [hit.rank for hit in hits], "doc_id": [hit.doc_id for hit in hits]}
    if release.fusion.merge_chunks:
        columns["chunk_id"] = [hit.chunk_id for hit in hits]
    columns["score"] = [f"{hit.score:.6f}" for hit in hits]
    if release.rerank:
        if release.rerank.has_fused_scores:
            columns["fused_score"] = [output.format_number(hit.fused_score, ".6f") for hit in hits]
        columns["fused_rank"] = [hit.fused_rank for hit in hits]
        columns["rerank_score"] = [output.format_number(hit.rerank_score, ".4g") for hit in hits]
    if release.fusion.score_details:
        for model in sorted(release.input_lists):
            columns[f"rank in {model}"] = [_find_rank_in_model(hit, model) for hit in hits]
    output.print_table(list(columns), zip(*columns.values(), strict=True))


def _find_rank_in_model(hit: "Hit", model: str) -> int | None:
    rank_by_model = {part["model"]: part["rank"] for part in hit.details or []}
    return rank_by_model.get(model)


def explain(
    query_id: QueryId,
    doc_id: Annotated[
        str | None,
        Argument(
            metavar="[DOC_ID]",
            help="One document to explain, whether or not it is in the ranking. The default is the top hits.",
        ),
    ] = None,
    top_k: Annotated[
        int, Option("--top-k", metavar="N", min=1, help="The number of hits to explain, if no document is named.")
    ] = 10,
    night: options.Release = None,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Explain why a document has its rank, or why it is missing.

    This shows each model's rank, score and weight for the document, and what that added to its fused score. It also
    says if the document was blocked, reranked or cut off. For example:

        nightfuse explain q42 doc-7
    """
    explanation = options.load_project(config).explain(query_id, doc_id, night=night, top_k=top_k)
    if json:
        output.print_json(explanation)
    else:
        _print_explanation(explanation)


def _print_explanation(explanation: "QueryExplanation") -> None:
    output.print_line(
        f"Query {explanation.query_id}, night {explanation.night}, "
        f"release {explanation.release_id}: {explanation.formula}"
    )
    if not explanation.documents:
        output.print_line("The query is in that night's dumps, but has no hits.")
    for hit in explanation.documents:
        output.print_line()
        output.print_line(_describe_position(hit))
        if hit.chunk_id:
            output.print_line(f"  Its best chunk is {hit.chunk_id!r}.")
        for reason in hit.reasons:
            output.print_line(f"  {reason}")
        header = ["  model", "rank", "raw score", "weight", "contribution", ""]
        output.print_table(header, map(_format_contribution, hit.parts))


def _describe_position(hit: "HitExplanation") -> str:
    text = f"{hit.rank}. {hit.doc_id}" if hit.rank else f"Not in the ranking: {hit.doc_id}"
    if hit.fused_score is None:
        return text
    if hit.score == hit.fused_score:
        text += f": score {hit.score:.6f}"
    elif hit.score is None:
        text += f": fused score {hit.fused_score:.6f}"
    else:
        text += f": score {hit.score:.6f}, fused score {hit.fused_score:.6f}"
    if hit.gap_above:
        text += f", {hit.gap_above:.6g} behind the one above"
    if hit.gap_below:
        text += f", {hit.gap_below:.6g} ahead of the one below"
    return text


def _format_contribution(part: "ModelContribution") -> list[object]:
    notes = []
    if part.chunk_id:
        notes.append(f"its chunk {part.chunk_id} has rank {part.chunk_rank}")
    if part.note:
        notes.append(part.note)
    score = output.format_number(part.score, ".6g")
    return [f"  {part.model}", part.rank, score, f"{part.weight:g}", f"{part.contribution:.6f}", "; ".join(notes)]


def export(
    top_k: Annotated[
        int | None,
        Option("--top-k", metavar="N", min=1, help="The number of hits to write for each query. The default is all."),
    ] = None,
    texts: Annotated[
        bool, Option("--texts", help="Add the columns `question` and `text`. The `trec` format cannot hold them.")
    ] = False,
    format: options.Format = None,
    file: options.OutputFile = None,
    night: options.Release = None,
    config: options.ConfigFile = None,
) -> None:
    """Write a published night's rankings as one file.

    Blocked documents are left out. If the export fails, nothing is written. For example:

        nightfuse export --top-k 10 --texts -o top10.jsonl
    """
    from nightfuse.internal.operations.destinations import check_destination
    from nightfuse.internal.operations.export import read_release_rows
    from nightfuse.internal.store.table_name import open_store

    store = open_store(options.load_project(config).config)
    format = check_destination(file, format, [store.root])
    if texts and format == "trec":
        raise NightfuseError("TREC's format holds no texts. Add --format jsonl, csv or parquet.")
    schema, batches = read_release_rows(store, night, top_k, texts)
    output.write_rows(file, format, schema, batches)


def serve(
    port: Annotated[
        int, Option("--port", metavar="PORT", min=0, max=65535, help="The port to listen on. 0 picks a free one.")
    ] = DEFAULT_PORT,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="The address to listen on. Any address but loopback needs a token.")
    ] = "127.0.0.1",
    token_variable: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The environment variable that holds the token which clients must send. The default is the config's "
            "`serve.token_variable`.",
        ),
    ] = None,
    cache: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="The folder for a local copy of the release. The default is `.nightfuse/serve`, beside the config.",
        ),
    ] = None,
    config: options.ConfigFile = None,
) -> None:
    """Serve the live release over HTTP.

    The server follows new releases, rollbacks and blocks without a restart. It answers from a local copy, so it keeps
    working while the store is unreachable. Its API is described at `/docs`. Press Ctrl-C to stop it.
    """
    from nightfuse.internal.config.loading import find_config, load_config
    from nightfuse.internal.operations.serve import create_miss_recorder, create_tracker, listen, read_token
    from nightfuse.internal.rag.encoders import ReleaseEncoders
    from nightfuse.internal.server.app import LiveSetup, create_app
    from nightfuse.internal.server.workers import shorten_thread_turns

    with needs_extra("serve"):
        import uvicorn

    settings = load_config(config)
    token = read_token(token_variable or settings.serve.token_variable, host)
    tracker = create_tracker(settings, find_config(config).parent, cache)
    listener, url = listen(host, port)
    try:
        tracker.start()
        release = tracker.get_release().manifest
        output.print_message(f"Serving release {release.release_id} of {release.night}.")
    except NightfuseError as error:
        output.print_warning(f"The server answers 503 until a release can be read. {error}")
    tracker.follow()
    output.print_message(f"The server is listening on {url}, and its API is described at {url}/docs")
    live = LiveSetup(ReleaseEncoders(settings).list_retrievers, settings.rerank, settings.serve.search_timeout_seconds)
    recorder = create_miss_recorder(settings)
    # The access log is off because it would hold users' questions.
    server_config = uvicorn.Config(
        create_app(tracker, token, live, recorder), log_level="warning", access_log=False, proxy_headers=False
    )
    shorten_thread_turns()
    with recorder or nullcontext(), suppress(KeyboardInterrupt):
        uvicorn.Server(server_config).run([listener])


def misses(
    min_count: Annotated[
        int, Option(metavar="N", min=1, help="List only the questions that were missed at least this many times.")
    ] = 2,
    limit: Annotated[int, Option(metavar="N", min=1, help="The greatest number of questions to list.")] = 1000,
    file: options.OutputFile = None,
    config: options.ConfigFile = None,
) -> None:
    """Write the questions that the table most often did not have.

    The server keeps them if the config has `serve.record_misses`. The result is a questions file in JSON Lines, with
    the most frequent question first. Add it to what your producers search for. For example:

        nightfuse misses -o missed.jsonl
    """
    from nightfuse.internal.operations.misses import write_misses

    count = write_misses(options.load_project(config).config, file, min_count, limit)
    output.print_message(f"Listed {count:,} missed {'question' if count == 1 else 'questions'}.")
