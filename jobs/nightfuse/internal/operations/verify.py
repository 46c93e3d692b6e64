"""Verify, and optionally repair, the store and then the sinks.

This is the work of `Project.verify`. The package `integrity` checks nightfuse's own files, and `sinks` checks the
copies of the rankings in systems such as PostgreSQL.
"""

from contextlib import suppress
from dataclasses import dataclass
from datetime import date

from nightfuse.errors import NightfuseError, SinkError
from nightfuse.internal import sinks
from nightfuse.internal.config.schema import Config
from nightfuse.internal.integrity.repair import repair
from nightfuse.internal.integrity.verify import Finding, FindingKind, verify
from nightfuse.internal.report.release import write_release_report
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table_name import open_store


@dataclass(frozen=True)
class VerifyResult:
    """What a verification found.

    Attributes:
        findings: What is wrong. After a repair, these are the problems that could not be repaired.
        repaired: The problems that were repaired.
        without_checksums: How many releases and caches from version 0.1.0 have no checksums yet. A repair adds them.
    """

    findings: list[Finding]
    repaired: list[Finding]
    without_checksums: int


def verify_project(config: Config, night: date | None, with_repair: bool) -> VerifyResult:
    """Verify one night or the whole project. `Project.verify` describes the arguments and the errors."""
    store = open_store(config)
    _require_something_to_verify(store, night)
    if with_repair:
        repaired, remaining = repair(store, night, write_release_report)
    else:
        repaired, remaining = [], verify(store, night)

    if night is None:
        sink_findings = _verify_sinks(store, config)
        if with_repair and sink_findings:
            with suppress(SinkError):  # Verifying again reports it.
                sinks.sync(store, config, even_if_up_to_date=True)
            before, sink_findings = sink_findings, _verify_sinks(store, config)
            repaired += [finding for finding in before if finding not in sink_findings]
        remaining += sink_findings

    findings = [finding for finding in remaining if finding.kind is not FindingKind.NO_CHECKSUMS]
    return VerifyResult(findings, repaired, without_checksums=len(remaining) - len(findings))


def _require_something_to_verify(store: Store, night: date | None) -> None:
    """Refuse an empty store, so that a wrong path or a missing mount is not reported as healthy."""
    if night and night not in store.nights():
        raise NightfuseError(f"{store.root} holds nothing of {night} to verify.")
    if not (store.nights() or store.exists(store.delta_log())):
        raise NightfuseError(f"{store.root} holds nothing to verify.")


def _verify_sinks(store: Store, config: Config) -> list[Finding]:
    return [Finding(FindingKind.SINK, None, "", problem) for problem in sinks.verify_sinks(store, config)]
