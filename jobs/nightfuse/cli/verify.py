"""`nightfuse verify`."""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from nightfuse.cli import options, output
from nightfuse.errors import NightfuseError, SinkError

if TYPE_CHECKING:
    from nightfuse.config.project import Config
    from nightfuse.release.verify import Finding
    from nightfuse.store.store import Store


def verify(
    night: Annotated[str | None, Option(metavar="YYYY-MM-DD", help="Default: the whole store.")] = None,
    repair: Annotated[bool, Option("--repair", help="Rebuild what can be rebuilt, and add missing checksums.")] = False,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Check every stored file against its checksum, and the Delta table against the releases."""
    from nightfuse.config.loading import load, parse_night
    from nightfuse.release import repair as repairing
    from nightfuse.release.verify import Kind, verify
    from nightfuse.report.release import write
    from nightfuse.store.table import Snapshot

    store, day = options.store_of(config), parse_night(night) if night else None
    if not (day in store.nights() if day else store.nights() or store.exists(store.delta_log())):
        raise NightfuseError(f"{store.root} holds nothing{f' of {day}' if day else ''} to verify.")
    with output.progress("verifying"), output.without_logs("nightfuse.store"):
        mended, left = repairing.repair(store, day, write) if repair else ([], verify(store, day))
    left += _of_sinks(store, load(config), repair, mended) if day is None else []
    findings = [finding for finding in left if finding.kind is not Kind.UNSUMMED]
    if json:
        lists = {"findings": findings, "repaired": mended}
        output.as_json(
            {name: list(map(vars, found)) for name, found in lists.items()}
            | {"without_checksums": len(left) - len(findings)}
        )
    else:
        for finding in mended:
            output.line(f"repaired: {finding.problem}")
        for finding in findings:
            output.line(f"{'not repaired' if repair else finding.kind}: {finding.problem}")
        if len(left) > len(findings):
            output.line(f"{len(left) - len(findings)} releases and caches have no checksums yet. --repair adds them.")
        if not findings:
            blocks = Snapshot(store).blocks.active
            where = " or sink" * bool(load(config).sinks.configured and not day)
            output.line("Nothing is wrong." + f" No night{where} holds a blocked document." * bool(blocks))
        elif not repair and any(finding.kind not in (Kind.OUTSIDE, Kind.LOST) for finding in findings):
            output.line("`nightfuse verify --repair` rebuilds what it can.")
    raise Exit(1 if findings else 0)


def _of_sinks(store: "Store", config: "Config", repair: bool, mended: list["Finding"]) -> list["Finding"]:
    from nightfuse import sinks
    from nightfuse.release.verify import Finding, Kind

    def found() -> list[Finding]:
        return [Finding(Kind.SINK, None, "", fault) for fault in sinks.faults(store, config)]

    before = found()
    if not (repair and before):
        return before
    with suppress(SinkError):
        sinks.sync(store, config, anew=True)
    left = found()
    mended += [finding for finding in before if finding not in left]
    return left
