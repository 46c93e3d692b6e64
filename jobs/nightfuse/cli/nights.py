"""`nightfuse run` and `nightfuse backfill`."""

from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Exit, Option

from nightfuse.cli import options, output
from nightfuse.errors import NightfuseError

if TYPE_CHECKING:
    from nightfuse.config.project import Config
    from nightfuse.engine.engines import Engines

DryRun = Annotated[bool, Option("--dry-run", help="Fuse and audit, but publish nothing.")]
SkipAudit = Annotated[bool, Option("--skip-audit", help="Publish even if the audit would hold the release.")]
Republish = Annotated[bool, Option("--republish", help="Publish even a release that was rolled back.")]
SkipRerank = Annotated[bool, Option("--skip-rerank", help="Publish the fused order, without the configured reranker.")]
NoWait = Annotated[bool, Option("--no-wait", help="Do not wait for unmarked files to have been quiet.")]
EngineOption = Annotated[
    Literal["spark", "local"] | None, Option("--engine", help="Default: the config's, or spark. local needs no Java.")
]
_MOST_NIGHTS = 3660


def _engines(config: "Config", file: Path | None) -> "Engines":
    from nightfuse.config.loading import spark_log
    from nightfuse.engine.engines import Engines

    return Engines(config.spark, spark_log(file))


def run(
    night: Annotated[str | None, Option(metavar="YYYY-MM-DD", help="Default: tonight, by the schedule's zone.")] = None,
    weight: options.Weights = None,
    k: options.K = None,
    top_k: options.TopK = None,
    dry_run: DryRun = False,
    skip_audit: SkipAudit = False,
    republish: Republish = False,
    skip_rerank: SkipRerank = False,
    no_wait: NoWait = False,
    engine: EngineOption = None,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Fuse and publish one night, without a scheduler."""
    from nightfuse.config.loading import load, parse_night
    from nightfuse.stages import sync
    from nightfuse.stages.pipeline import run_night
    from nightfuse.stages.resolve_night import Request

    loaded = load(config)
    flags = {"dry_run": dry_run, "skip_audit": skip_audit, "republish": republish, "skip_rerank": skip_rerank}
    wishes = options.given(
        night=night and parse_night(night), weights=options.pairs(weight, "--weight"), k=k, top_k=top_k, engine=engine
    )
    with _engines(loaded, config) as engines, output.progress("working", engines.progress):
        outcome = run_night(
            loaded, Request.checked(wishes | flags | {"no_wait": no_wait}, "run"), engines, is_last=True
        )
    if json:
        output.as_json(vars(outcome))
    else:
        output.line(str(outcome))
    if not dry_run:
        sync.after_command(loaded)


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
    no_wait: NoWait = False,
    engine: EngineOption = None,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Bring a range of nights up to date, oldest first. A night that fails does not stop the others."""
    from nightfuse.config.loading import load, parse_night
    from nightfuse.stages import resolve_night, sync
    from nightfuse.stages.outcomes import Outcome, State
    from nightfuse.stages.pipeline import forecast, run_night
    from nightfuse.stages.resolve_night import Request

    loaded, start, end = load(config), parse_night(first), parse_night(last)
    if not 0 <= (end - start).days < _MOST_NIGHTS:
        raise NightfuseError(f"--from must not be after --to, and a backfill takes at most {_MOST_NIGHTS:,} nights.")
    wishes = options.given(
        budget=f"backfill-{start}-{end}", weights=options.pairs(weight, "--weight"), k=k, top_k=top_k, engine=engine
    )
    request = Request.checked(
        wishes
        | {
            "night": end,
            "no_wait": no_wait,
            "skip_audit": skip_audit,
            "republish": republish,
            "skip_rerank": skip_rerank,
        },
        "backfill",
    )
    resolve_night.plan(loaded, request)  # wrong settings are refused before any work
    outcomes = []
    with _engines(loaded, config) as engines, output.progress("working", engines.progress):
        for day in range((end - start).days + 1):
            night = start + timedelta(days=day)
            nightly = request.model_copy(update={"night": night})
            try:
                outcomes.append(forecast(loaded, nightly) if plan else run_night(loaded, nightly, engines))
            except NightfuseError as error:
                output.say(f"Error: {options.spelled(error)}")
                outcomes.append(Outcome(night, State.FAILED, None, " ".join(options.spelled(error).split())))
    if json:
        output.as_json([vars(outcome) for outcome in outcomes])
    else:
        output.table(["night", "state", "release", ""], [list(vars(outcome).values()) for outcome in outcomes])
    if not plan:
        sync.after_command(loaded)
    raise Exit(1 if any(outcome.state == State.FAILED for outcome in outcomes) else 0)
