"""`nightfuse run` and `nightfuse backfill`."""

from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Exit, Option

from nightfuse.cli import options, output
from nightfuse.errors import NightfuseError

if TYPE_CHECKING:
    from nightfuse.internal.config.schema import Config
    from nightfuse.internal.engine.provider import EngineProvider

DryRun = Annotated[bool, Option("--dry-run", help="Fuse and audit, but publish nothing.")]
SkipAudit = Annotated[bool, Option("--skip-audit", help="Publish even if the audit would hold the release.")]
Republish = Annotated[bool, Option("--republish", help="Publish even a release that was rolled back.")]
SkipRerank = Annotated[bool, Option("--skip-rerank", help="Publish the fused order, without the configured reranker.")]
NoWait = Annotated[bool, Option("--no-wait", help="Do not wait for unmarked files to have been quiet.")]
EngineOption = Annotated[
    Literal["spark", "local"] | None, Option("--engine", help="Default: the config's, or spark. local needs no Java.")
]
_MOST_NIGHTS = 3660


def _engines(config: "Config", file: Path | None) -> "EngineProvider":
    from nightfuse.internal.config.loading import create_work_folder, find_config, new_spark_log_path
    from nightfuse.internal.engine.provider import EngineProvider

    return EngineProvider(config.spark, new_spark_log_path(create_work_folder(find_config(file).parent).parent))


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
    from nightfuse.internal.config.loading import load_config, parse_night
    from nightfuse.internal.stages import sync
    from nightfuse.internal.stages.pipeline import run_night
    from nightfuse.internal.stages.resolve_night import RunRequest

    loaded = load_config(config)
    flags = {"dry_run": dry_run, "skip_audit": skip_audit, "republish": republish, "skip_rerank": skip_rerank}
    wishes = options.given(
        night=night and parse_night(night), weights=options.pairs(weight, "--weight"), k=k, top_k=top_k, engine=engine
    )
    with _engines(loaded, config) as engines, output.progress("working"):
        outcome = run_night(
            loaded, RunRequest.parse(wishes | flags | {"no_wait": no_wait}, "run"), engines, is_last=True
        )
    if json:
        output.as_json({name: value for name, value in vars(outcome).items() if name != "error"})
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
    from nightfuse.internal.config.loading import load_config, parse_night
    from nightfuse.internal.stages import resolve_night, sync
    from nightfuse.internal.stages.outcomes import RunResult, RunState
    from nightfuse.internal.stages.pipeline import forecast, run_night
    from nightfuse.internal.stages.resolve_night import RunRequest

    loaded, start, end = load_config(config), parse_night(first), parse_night(last)
    if not 0 <= (end - start).days < _MOST_NIGHTS:
        raise NightfuseError(f"--from must not be after --to, and a backfill takes at most {_MOST_NIGHTS:,} nights.")
    wishes = options.given(
        budget=f"backfill-{start}-{end}", weights=options.pairs(weight, "--weight"), k=k, top_k=top_k, engine=engine
    )
    request = RunRequest.parse(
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
    with _engines(loaded, config) as engines, output.progress("working"):
        for day in range((end - start).days + 1):
            night = start + timedelta(days=day)
            nightly = request.model_copy(update={"night": night})
            try:
                outcomes.append(forecast(loaded, nightly) if plan else run_night(loaded, nightly, engines))
            except NightfuseError as error:
                output.say(f"Error: {options.spelled(error)}")
                outcomes.append(RunResult(night, RunState.FAILED, None, " ".join(options.spelled(error).split())))
    if json:
        output.as_json(
            [{name: value for name, value in vars(outcome).items() if name != "error"} for outcome in outcomes]
        )
    else:
        output.table(
            ["night", "state", "release", ""],
            [
                list({name: value for name, value in vars(outcome).items() if name != "error"}.values())
                for outcome in outcomes
            ],
        )
    if not plan:
        sync.after_command(loaded)
    raise Exit(1 if any(outcome.state == RunState.FAILED for outcome in outcomes) else 0)
