"""`nightfuse run` and `nightfuse backfill`."""

from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from nightfuse.cli import options, output
from nightfuse.errors import NightfuseError

if TYPE_CHECKING:
    from nightfuse.config.project import Config
    from nightfuse.engine.session import Session

DryRun = Annotated[bool, Option("--dry-run", help="Fuse and audit, but publish nothing.")]
SkipAudit = Annotated[bool, Option("--skip-audit", help="Publish even if the audit would hold the release.")]
Republish = Annotated[bool, Option("--republish", help="Publish even a release that was rolled back.")]
SkipRerank = Annotated[bool, Option("--skip-rerank", help="Publish the fused order, without the configured reranker.")]
_MOST_NIGHTS = 3660


def _session(config: "Config", file: Path | None) -> "Session":
    from nightfuse.config.loading import work_folder
    from nightfuse.engine.session import Session
    from nightfuse.store.records import now

    return Session(config.spark, work_folder(file) / "logs" / f"spark-{now():%Y%m%d-%H%M%S}.log")


def run(
    night: Annotated[str | None, Option(metavar="YYYY-MM-DD", help="Default: tonight, by the schedule's zone.")] = None,
    weight: options.Weights = None,
    k: options.K = None,
    top_k: options.TopK = None,
    dry_run: DryRun = False,
    skip_audit: SkipAudit = False,
    republish: Republish = False,
    skip_rerank: SkipRerank = False,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Fuse and publish one night, without a scheduler."""
    from nightfuse.config.loading import load, parse_night
    from nightfuse.stages.pipeline import run_night
    from nightfuse.stages.resolve_night import Request

    loaded = load(config)
    flags = {"dry_run": dry_run, "skip_audit": skip_audit, "republish": republish, "skip_rerank": skip_rerank}
    wishes = options.given(
        night=night and parse_night(night), weights=options.pairs(weight, "--weight"), k=k, top_k=top_k
    )
    with _session(loaded, config) as session, output.progress("Spark", session.progress):
        outcome = run_night(loaded, Request.checked(wishes | flags, "run"), session)
    if json:
        output.as_json(vars(outcome))
    else:
        output.line(str(outcome))


def backfill(
    first: Annotated[str, Option("--from", metavar="YYYY-MM-DD", help="The first night.")],
    last: Annotated[str, Option("--to", metavar="YYYY-MM-DD", help="The last night, included.")],
    plan: Annotated[bool, Option("--plan", help="Only say what each night needs.")] = False,
    weight: options.Weights = None,
    k: options.K = None,
    top_k: options.TopK = None,
    skip_audit: SkipAudit = False,
    republish: Republish = False,
    skip_rerank: SkipRerank = False,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Bring a range of nights up to date, oldest first. A night that fails does not stop the others."""
    from nightfuse.config.loading import load, parse_night
    from nightfuse.stages.pipeline import Outcome, forecast, run_night
    from nightfuse.stages.resolve_night import Request, settle

    loaded, start, end = load(config), parse_night(first), parse_night(last)
    if not 0 <= (end - start).days < _MOST_NIGHTS:
        raise NightfuseError(f"--from must not be after --to, and a backfill takes at most {_MOST_NIGHTS:,} nights.")
    wishes = options.given(
        budget=f"backfill-{start}-{end}", weights=options.pairs(weight, "--weight"), k=k, top_k=top_k
    )
    request = Request.checked(
        wishes | {"night": end, "skip_audit": skip_audit, "republish": republish, "skip_rerank": skip_rerank},
        "backfill",
    )
    settle(loaded, request)  # wrong settings are refused before any work
    outcomes = []
    with _session(loaded, config) as session, output.progress("Spark", session.progress):
        for day in range((end - start).days + 1):
            night = start + timedelta(days=day)
            nightly = request.model_copy(update={"night": night})
            try:
                outcomes.append(forecast(loaded, nightly) if plan else run_night(loaded, nightly, session))
            except NightfuseError as error:
                output.say(f"Error: {error}")
                outcomes.append(Outcome(night, "failed", None, " ".join(str(error).split())))
    if json:
        output.as_json([vars(outcome) for outcome in outcomes])
    else:
        output.table(["night", "state", "release", ""], [list(vars(outcome).values()) for outcome in outcomes])
    raise Exit(1 if any(outcome.state == "failed" for outcome in outcomes) else 0)
