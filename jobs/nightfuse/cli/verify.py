"""`nightfuse verify`."""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from nightfuse.cli import options, output
from nightfuse.errors import NightfuseError, SinkError

if TYPE_CHECKING:
    from nightfuse.internal.config.schema import Config
    from nightfuse.internal.integrity.verify import Finding
    from nightfuse.internal.store.store import Store


def verify(
    night: Annotated[str | None, Option(metavar="YYYY-MM-DD", help="Default: the whole store.")] = None,
    repair: Annotated[bool, Option("--repair", help="Rebuild what can be rebuilt, and add missing checksums.")] = False,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Check every stored file against its checksum, and the Delta table against the releases."""
    from nightfuse.internal.config.loading import load_config, parse_night
    from nightfuse.internal.integrity import repair as repairing
    from nightfuse.internal.integrity.verify import FindingKind, verify
    from nightfuse.internal.report.release import write_release_report
    from nightfuse.internal.store.table import Snapshot

    store, day = options.store_of(config), parse_night(night) if night else None
    if not (day in store.nights() if day else store.nights() or store.exists(store.delta_log())):
        raise NightfuseError(f"{store.root} holds nothing{f' of {day}' if day else ''} to verify.")
    with output.progress("verifying"), output.without_logs("nightfuse.store"):
        mended, left = repairing.repair(store, day, write_release_report) if repair else ([], verify(store, day))
    left += _of_sinks(store, load_config(config), repair, mended) if day is None else []
    findings = [finding for finding in left if finding.kind is not FindingKind.UNSUMMED]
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
            blocks = Snapshot(store).block_list.active
            where = " or sink" * bool(load_config(config).sinks.configured and not day)
            output.line("Nothing is wrong." + f" No night{where} holds a blocked document." * bool(blocks))
        elif not repair and any(finding.kind not in (FindingKind.OUTSIDE, FindingKind.LOST) for finding in findings):
            output.line("`nightfuse verify --repair` rebuilds what it can.")
    raise Exit(1 if findings else 0)


def _of_sinks(store: "Store", config: "Config", repair: bool, mended: list["Finding"]) -> list["Finding"]:
    from nightfuse.internal import sinks
    from nightfuse.internal.integrity.verify import Finding, FindingKind

    def found() -> list[Finding]:
        return [Finding(FindingKind.SINK, None, "", fault) for fault in sinks.faults(store, config)]

    before = found()
    if not (repair and before):
        return before
    with suppress(SinkError):
        sinks.sync(store, config, anew=True)
    left = found()
    mended += [finding for finding in before if finding not in left]
    return left
