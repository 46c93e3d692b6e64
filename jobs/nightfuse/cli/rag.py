"""The commands that lead from a folder of documents to an answer: `retrieve` and `ask`.

They parse arguments and print results, and `internal.rag` does the work.
"""

from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from nightfuse.cli import options, output

if TYPE_CHECKING:
    from nightfuse.internal.rag.ask import Answer

_PASSAGE_WIDTH = 100


def retrieve(
    documents: Annotated[
        Path | None,
        Argument(
            metavar="[DOCUMENTS]",
            help="The PDF, text and Markdown files to search, or a BEIR corpus. The default is the config's "
            "`texts.corpus`.",
        ),
    ] = None,
    night: Annotated[
        str | None, Option(metavar="YYYY-MM-DD", help="The night to write the dumps for. The default is tonight.")
    ] = None,
    top_k: Annotated[
        int, Option("--top-k", metavar="N", min=1, help="The number of hits to retrieve for each query.")
    ] = 100,
    chunk_size: Annotated[int, Option(metavar="N", min=20, help="The number of characters in a chunk.")] = 1000,
    overlap: Annotated[
        int, Option(metavar="N", min=0, help="The number of characters that neighbouring chunks share.")
    ] = 200,
    config: options.ConfigFile = None,
) -> None:
    """Make a night's dumps by searching your documents.

    Use this if no other program produces dumps. It splits the documents into chunks, and each model that has an
    `encoder` in the config searches them for the questions in `texts.queries`. Then publish the night with
    `nightfuse run`. For example:

        nightfuse retrieve manuals/
    """
    from nightfuse.internal.config.loading import absolute_location, load_config, parse_night
    from nightfuse.internal.rag.retrieve import retrieve_dumps
    from nightfuse.internal.store.records import now

    settings = load_config(config)
    dump_night = parse_night(night) if night else settings.schedule.night_at(now())
    source = Path(absolute_location(documents)) if documents else None
    with output.show_progress("Embedding") as on_progress:
        folder_by_model = retrieve_dumps(
            settings, source, dump_night, top_k=top_k, chunk_size=chunk_size, overlap=overlap, progress=on_progress
        )
    output.print_table(["model", "dump"], folder_by_model.items())


def ask(
    question: Annotated[str, Argument(metavar="QUESTION", help="The question, in quotes.")],
    passages: Annotated[int, Option(metavar="N", min=1, help="The number of passages to answer from.")] = 5,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Answer a question from the best fused passages.

    The chat model in the config's `ask` section writes the answer and cites its sources. Without one, the passages
    themselves are printed. A question that is not in the live release is searched with the models' encoders. For
    example:

        nightfuse ask "How do I reset my password?"
    """
    from nightfuse.internal.config.loading import load_config
    from nightfuse.internal.rag.ask import answer_question

    with output.show_progress("Asking") as on_progress:
        result = answer_question(load_config(config), question, passages, on_progress)
    if json:
        output.print_json(result)
    else:
        _print_answer(result)


def _print_answer(result: "Answer") -> None:
    """Print the answer and its passages. The passages' texts are shown only if no answer cites any of them."""
    if result.answer:
        output.print_line(f"{result.answer}\n")
        if not result.cited:
            output.print_warning("The answer cites no passage, so check it against the passages below.")
    heading = "Sources" if result.answer else "Passages"
    output.print_line(f"{heading}, from {result.source}:" + ("" if result.passages else " none"))
    for hit in result.passages:
        mark = " (cited)" if hit.rank in result.cited else ""
        output.print_line(f"[{hit.rank}] {hit.doc_id}{mark}")
        if not result.cited:
            output.print_line(fill(hit.text or "", _PASSAGE_WIDTH, initial_indent="    ", subsequent_indent="    "))
