"""The commands that change the store: `rollback`, `block`, `unblock`, `erase`, `vacuum`, `verify` and `adopt`.

They call the `Project` methods of the same names, and print the results.
"""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from nightfuse.cli import options, output
from nightfuse.errors import NightfuseError

if TYPE_CHECKING:
    from nightfuse.project import Project
    from nightfuse.results import BlockInfo, BlockResult, ErasureReceipt, RollbackResult, VerifyResult

DocIds = Annotated[
    list[str] | None,
    Argument(metavar="[DOC_ID]...", help="The ids of documents, or of chunks (parts of documents) such as `doc-7#2`."),
]
Prefix = Annotated[bool, Option("--prefix", help="Treat each id as a prefix that covers all ids that start with it.")]
IdFile = Annotated[
    str | None, Option("--file", metavar="FILE", help="Also read ids from this file, which has one on each line.")
]


def rollback(
    night: Annotated[str, Option(metavar="YYYY-MM-DD", help="The night to roll back.")],
    withdraw: Annotated[
        bool, Option("--withdraw", help="Take the night out of the table, even if it has a previous release.")
    ] = False,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Make a night's previous release current again.

    A night that has no previous release is withdrawn from the table. Each call goes back one more release. Later runs
    do not publish the same release again, unless they are given `--republish`. For example:

        nightfuse rollback --night 2026-12-30
    """
    result = options.load_project(config).rollback(night, withdraw=withdraw)
    if json:
        output.print_json(result)
    else:
        _print_rollback(result)
    # The exit code stays 0, because a script that tried again would roll back a second release.
    if result.sink_failure:
        output.print_warning(f"The rollback is done, so do not run it again. {result.sink_failure}")


def _print_rollback(result: "RollbackResult") -> None:
    outcome = f"Release {result.release_id} is current again." if result.release_id else "The night is withdrawn."
    live = f"The live night is {result.live_night}." if result.live_night else "No night is live."
    output.print_line(f"Rolled back release {result.rolled_back} of {result.night}. {outcome} {live}")


def block(
    ids: DocIds = None,
    prefix: Prefix = False,
    reason: Annotated[
        str | None, Option(metavar="TEXT", help="A note, such as a ticket number, that `--list` and `explain` show.")
    ] = None,
    file: IdFile = None,
    list_only: Annotated[bool, Option("--list", help="List the blocks that are in force, and block nothing.")] = False,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Take documents out of every night, and keep them out.

    Use this for takedown requests. The documents leave the table and the sinks (such as PostgreSQL) now, and later runs
    leave them out too. If the command fails halfway, run it again to complete it. For example:

        nightfuse block doc-7 doc-9 --reason "Ticket 4711"
    """
    if list_only:
        if ids or file:
            raise NightfuseError("--list takes no ids, and blocks nothing.")
        _print_blocks(options.load_project(config).blocks(), json)
        return
    # If the block takes effect but a later step fails, `print_result_if_incomplete` prints the result before the error.
    print_result = partial(_print_block_result, is_unblock=False, as_json=json)
    with (
        output.print_result_if_incomplete(print_result),
        options.load_project_with_progress(config, "Blocking") as project,
    ):
        result = project.block(_collect_ids(ids, file), prefix=prefix, reason=reason)
    print_result(result)


def unblock(
    ids: DocIds = None,
    prefix: Prefix = False,
    file: IdFile = None,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Bring blocked documents back.

    Give the ids as they were blocked, with `--prefix` if they were blocked as prefixes. The documents return to their
    rankings. If a night needs a new run for that, a warning names it.
    """
    print_result = partial(_print_block_result, is_unblock=True, as_json=json)
    with (
        output.print_result_if_incomplete(print_result),
        options.load_project_with_progress(config, "Unblocking") as project,
    ):
        result = project.unblock(_collect_ids(ids, file), prefix=prefix)
    print_result(result)


def erase(
    ids: Annotated[
        list[str] | None,
        Argument(
            metavar="[ID]...", help="The ids of documents, as for `block`. With `--query`, questions or query ids."
        ),
    ] = None,
    query: Annotated[bool, Option("--query", help="Erase users' queries instead of documents.")] = False,
    yes: Annotated[
        bool, Option("--yes", help="Really erase. Without it, the command only shows what would go.")
    ] = False,
    prefix: Prefix = False,
    reason: Annotated[
        str | None, Option(metavar="TEXT", help="A note to keep with a document's block. It is not stored for a query.")
    ] = None,
    file: IdFile = None,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Remove a document's text, or a user's question, from the store for good.

    A document is also blocked, and a query also loses its rankings. This cannot be undone, and later runs do not bring
    the text back. The command prints a receipt, which also says what it cannot reach. If it is interrupted, run it
    again. For example:

        nightfuse erase doc-7 --yes --reason "Ticket 4711"
        nightfuse erase --query "where is order 5512" --yes
    """
    print_receipt = partial(_print_receipt, is_preview=not yes, as_json=json)
    with (
        output.print_result_if_incomplete(print_receipt),
        options.load_project_with_progress(config, "Erasing") as project,
    ):
        receipt = project.erase(_collect_ids(ids, file), yes=yes, query=query, prefix=prefix, reason=reason)
    print_receipt(receipt)


def _print_receipt(receipt: "ErasureReceipt", is_preview: bool, as_json: bool) -> None:
    if as_json:
        output.print_json(receipt)
    else:
        for line in _describe_receipt(receipt, is_preview):
            output.print_line(line)
    # A real erasure ends with an error that lists its failures.
    for warning in receipt.warnings + (receipt.failures if is_preview else []):
        output.print_warning(warning)


def _describe_receipt(receipt: "ErasureReceipt", is_preview: bool) -> Iterator[str]:
    if not (receipt.found or receipt.failures):
        yield f"Nothing {'would be' if is_preview else 'was'} erased, because {receipt.store} holds no such text."
        if not is_preview:
            yield "The request is recorded, so later nights leave the text out."
        if receipt.files:
            yield "Any erasure also cleans the files that it cannot search, or that hold something erased earlier:"
            yield from (f"  {place}: {_count(len(files), 'file')}" for place, files in receipt.files.items())
        return
    if is_preview:
        yield f"Nothing was changed. With --yes, this would be erased from {receipt.store} for good:"
    else:
        outcome = "Erased" if receipt.erased else "Only partly erased"
        yield f"{outcome} from {receipt.store} on {receipt.at:%Y-%m-%d at %H:%M:%S} UTC:"
    yield from (f"  the text of {doc_id}" for doc_id in receipt.doc_ids)
    if receipt.query_count:
        queries = "1 query" if receipt.query_count == 1 else f"{receipt.query_count:,} queries"
        yield f"  {queries} on {_count(len(receipt.nights), 'night')}"
    for query_id, question in receipt.queries:
        yield f"  the query {query_id!r}" + ("" if question in (None, query_id) else f" with the question {question!r}")
    if not is_preview:
        yield from (f"  the question with the digest {digest}" for digest in receipt.question_digests)
    if receipt.files or receipt.sinks:
        yield "It would be removed from:" if is_preview else "It was removed from:"
    yield from (f"  {place}: {_count(len(files), 'file')}" for place, files in receipt.files.items())
    if is_preview or receipt.erased:
        yield from (f"  the sink {sink}" for sink in receipt.sinks)
    yield "nightfuse cannot reach:"
    yield from (f"  {copy}" for copy in receipt.out_of_reach)


def _collect_ids(ids: list[str] | None, file: str | None) -> list[str]:
    """Return the ids from the arguments, followed by those from `--file`."""
    from nightfuse.internal.config.loading import absolute_location
    from nightfuse.internal.takedowns.enforcement import read_id_file

    ids_in_file = read_id_file(absolute_location(file)) if file else []
    return (ids or []) + ids_in_file


def _print_block_result(result: "BlockResult", is_unblock: bool, as_json: bool) -> None:
    if as_json:
        output.print_json(result)
    elif not result.failures:  # Otherwise an error follows, which a line about success would contradict.
        nights = _count(len(result.nights), "night")
        if is_unblock:
            output.print_line(f"The block is lifted. This changed {nights}.")
        elif result.removed:
            output.print_line(f"The block is in force. It removed {_count(len(result.removed), 'id')} from {nights}.")
        else:
            output.print_line("Nothing was removed from the table. The block applies to later nights.")
    for warning in result.warnings:
        output.print_warning(warning)


def _count(number: int, noun: str) -> str:
    """Return, for example, "1 night" or "2 nights"."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def _print_blocks(blocks: list["BlockInfo"], as_json: bool) -> None:
    if as_json:
        output.print_json(blocks)
    elif blocks:
        rows = [
            [entry.doc_id, "prefix" if entry.prefix else "id", f"{entry.at:%Y-%m-%d %H:%M}", entry.reason]
            for entry in blocks
        ]
        output.print_table(["blocked", "as", "time (UTC)", "reason"], rows)
    else:
        output.print_message("Nothing is blocked.")


def vacuum(
    keep_days: Annotated[
        float | None,
        Option(
            metavar="DAYS",
            help="How many days to keep files that the table no longer needs. The default is the config's "
            "`retention.keep_days`, or else 14.",
        ),
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only list the files, and delete nothing.")] = False,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Delete old files that the table no longer needs.

    These are the files of releases that a later release replaced, of releases that failed the audit, and of abandoned
    runs. A rollback cannot restore a release whose files are gone. The nightly DAG does this by itself. The exit code
    is 1 if a night was skipped because it is damaged.
    """
    result = options.load_project(config).vacuum(keep_days=keep_days, dry_run=dry_run)
    if json:
        output.print_json(result)
    elif dry_run:
        for name in result.files:
            output.print_line(name)
    if result.damaged:
        raise Exit(1)


def verify(
    night: Annotated[
        str | None,
        Option(metavar="YYYY-MM-DD", help="Check only this night. The default is the whole store and the sinks."),
    ] = None,
    repair: Annotated[
        bool,
        Option(
            "--repair",
            help="Rebuild whatever can be rebuilt, and add any missing checksums. Use this while no run is active.",
        ),
    ] = False,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Check the store for damage, and optionally repair it.

    This checks every stored file against its checksum, and checks that the Delta table and the sinks hold what was
    published. The exit code is 1 if a problem remains.
    """
    # The store logs the damage that it meets, which would repeat the findings.
    with options.load_project_with_progress(config, "Verifying") as project, output.silence_logger("nightfuse.store"):
        result = project.verify(night or None, repair=repair)
    if json:
        output.print_json(result)
    else:
        _print_findings(result, repair)
        if not result.findings:
            _print_all_clear(project, includes_sinks=not night)
    if result.findings:
        raise Exit(1)


def _print_findings(result: "VerifyResult", after_repair: bool) -> None:
    from nightfuse.internal.integrity.verify import FindingKind

    for finding in result.repaired:
        output.print_line(f"repaired: {finding.problem}")
    for finding in result.findings:
        label = "not repaired" if after_repair else finding.kind
        output.print_line(f"{label}: {finding.problem}")
    # The caches hold the answers of model endpoints, such as a reranker's scores.
    if result.without_checksums:
        output.print_line(f"{result.without_checksums} releases and caches have no checksums yet. --repair adds them.")
    beyond_repair = (FindingKind.OTHER_WRITER, FindingKind.LOST)
    if not after_repair and any(finding.kind not in beyond_repair for finding in result.findings):
        output.print_line("Run `nightfuse verify --repair` to rebuild what can be rebuilt.")


def _print_all_clear(project: "Project", includes_sinks: bool) -> None:
    """Say that nothing is wrong. If there are blocks, also confirm them, as evidence for a takedown request."""
    if not project.blocks():
        output.print_line("Nothing is wrong.")
    elif includes_sinks and project.config.sinks.configured:
        output.print_line("Nothing is wrong. No night or sink holds a blocked document.")
    else:
        output.print_line("Nothing is wrong. No night holds a blocked document.")


def adopt(config: options.ConfigFile = None) -> None:
    """Make the store belong to this config's `name`.

    A store records the name of its table and refuses a config with another name, so that two tables cannot overwrite
    each other. Run this after you have changed the `name` in the config. If the store does not exist yet, this creates
    it, so that you can block documents before the first run.
    """
    from nightfuse.internal.store.table_name import describe_table

    result = options.load_project(config).adopt()
    output.print_line(f"{result.store} now holds {describe_table(result.name)}.")
    if result.previous_name != result.name:
        name_argument = result.previous_name or '""'
        output.print_line(
            f"It held {describe_table(result.previous_name)}, whose config and DAGs it now refuses. Remove those DAGs "
            f"with `nightfuse airflow uninstall --name {name_argument}`, and run `nightfuse airflow install`."
        )
