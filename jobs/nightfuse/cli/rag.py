"""`nightfuse retrieve` and `nightfuse ask`."""

from dataclasses import asdict
from pathlib import Path
from textwrap import fill
from typing import Annotated

from typer import Argument, Option

from nightfuse.cli import options, output


def retrieve(
    documents: Annotated[
        Path | None,
        Argument(
            metavar="[DOCUMENTS]", help="PDF, text and Markdown files, or a BEIR corpus. Default: `texts.corpus`."
        ),
    ] = None,
    night: Annotated[str | None, Option(metavar="YYYY-MM-DD", help="Default: tonight.")] = None,
    top_k: Annotated[int, Option("--top-k", min=1, help="Hits for each query.")] = 100,
    chunk_size: Annotated[int, Option(min=20, help="Characters in a chunk.")] = 1000,
    overlap: Annotated[int, Option(min=0, help="Characters that neighbouring chunks share.")] = 200,
    config: options.ConfigFile = None,
) -> None:
    """Make a night's dumps from documents, with each model that has an encoder."""
    from nightfuse.internal.config.loading import absolute_location, load_config, parse_night
    from nightfuse.internal.rag.retrieve import retrieve_dumps
    from nightfuse.internal.store.records import now

    loaded = load_config(config)
    day = parse_night(night) if night else loaded.schedule.night_at(now())
    source = Path(absolute_location(documents)) if documents else None
    with output.progress("embedding") as advance:
        folders = retrieve_dumps(loaded, source, day, top_k, chunk_size, overlap, advance)
    output.table(["model", "dump"], list(folders.items()))


def ask(
    question: Annotated[str, Argument(metavar="QUESTION")],
    passages: Annotated[int, Option(min=1, help="Passages to answer from.")] = 5,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Answer a question from the fused results. Without an `ask` endpoint, print the passages."""
    from nightfuse.internal.config.loading import load_config
    from nightfuse.internal.rag.ask import answer_question

    with output.progress("asking") as advance:
        told = answer_question(load_config(config), question, passages, advance)
    if json:
        output.as_json(asdict(told))
        return
    if told.answer:
        output.line(f"{told.answer}\n")
        if not told.cited:
            output.say("warning: the answer cites no passage, so check it against them.")
    output.line(f"{'Sources' if told.answer else 'Passages'}, from {told.source}:{'' if told.passages else ' none'}")
    for hit in told.passages:
        output.line(f"[{hit.rank}] {hit.doc_id}{' (cited)' if hit.rank in told.cited else ''}")
        if not told.cited:
            output.line(fill(hit.text or "", 100, initial_indent="    ", subsequent_indent="    "))
