"""`nightfuse block` and `unblock`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from nightfuse.cli import options, output
from nightfuse.errors import NightfuseError

if TYPE_CHECKING:
    from nightfuse.internal.takedowns.enforcement import BlockResult

Ids = Annotated[list[str] | None, Argument(metavar="[DOC_ID]...", help="Ids of chunks or of documents.")]
Prefix = Annotated[bool, Option("--prefix", help="Each stands for all ids that start with it.")]
IdFile = Annotated[str | None, Option("--file", metavar="FILE", help="One id a line.")]


def block(
    ids: Ids = None,
    prefix: Prefix = False,
    reason: Annotated[str | None, Option(metavar="TEXT", help="`explain` and --list show it.")] = None,
    file: IdFile = None,
    listing: Annotated[bool, Option("--list", help="Show the blocks in force.")] = False,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Take documents out of every night, and keep them out."""
    from nightfuse.internal.config.loading import load_config
    from nightfuse.internal.takedowns import enforcement

    if listing:
        if ids or file:
            raise NightfuseError("--list takes no ids, and blocks nothing.")
        _list(config, json)
        return
    with output.progress("blocking"):
        done = enforcement.block(
            options.store_of(config), _given(ids, file), prefix, reason, load_config(config).fusion.document
        )
    _finish(done, f"Blocked. Ids taken out: {len(done.removed):,}. Nights changed: {len(done.nights):,}.", config, json)


def unblock(
    ids: Ids = None,
    prefix: Prefix = False,
    file: IdFile = None,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Bring blocked documents back."""
    from nightfuse.internal.takedowns import enforcement

    with output.progress("unblocking"):
        done = enforcement.unblock(options.store_of(config), _given(ids, file), prefix)
    _finish(done, f"Unblocked. Nights changed: {len(done.nights):,}.", config, json)


def _given(ids: list[str] | None, file: str | None) -> list[str]:
    from nightfuse.internal.config.loading import absolute_location
    from nightfuse.internal.takedowns.enforcement import read_id_file

    return [*(ids or []), *(read_id_file(absolute_location(file)) if file else [])]


def _finish(done: "BlockResult", summary: str, config: Path | None, json: bool) -> None:
    from nightfuse.internal.config.loading import load_config
    from nightfuse.internal.stages import sync

    if json:
        output.as_json(vars(done) | {"removed": sorted(done.removed)})
    elif not done.failures:
        output.line(summary)
    for warning in done.warnings:
        output.say(f"warning: {warning}")
    try:
        sync.after_command(load_config(config))
    finally:
        done.require_complete()


def _list(config: Path | None, json: bool) -> None:
    from nightfuse.internal.store.table import Snapshot

    active = Snapshot(options.store_of(config)).block_list.active
    if json:
        output.as_json(
            [
                {"doc_id": one.doc_id, "prefix": one.is_prefix, "reason": one.reason, "at": one.blocked_at}
                for one in active
            ]
        )
    elif active:
        rows = [
            [one.doc_id, "prefix" if one.is_prefix else "id", f"{one.blocked_at:%Y-%m-%d %H:%M}", one.reason]
            for one in active
        ]
        output.table(["blocked", "as", "time (UTC)", "reason"], rows)
    else:
        output.say("Nothing is blocked.")
