"""The commands that publish without a scheduler: `run`, `backfill` and `sync`.

They call the `Project` methods of the same names, and print the results.
"""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Exit, Option

from nightfuse.cli import options, output
from nightfuse.errors import NightfuseError

if TYPE_CHECKING:
    from nightfuse.results import RunResult

SkipAudit = Annotated[
    str | None,
    Option(
        options.SKIP_AUDIT,
        metavar="[REASON]",
        help="Publish the release even if it fails the audit's checks. It stays marked as forced, with this reason.",
    ),
]
Republish = Annotated[
    bool,
    Option("--republish", help="Publish the release even if it was rolled back, or was changed by another writer."),
]
SkipRerank = Annotated[bool, Option("--skip-rerank", help="Publish the fused order, without the configured reranker.")]
NoWait = Annotated[
    bool, Option("--no-wait", help="Do not wait to see whether a dump without a `_SUCCESS` marker is still changing.")
]
Engine = Annotated[
    Literal["spark", "local"] | None,
    Option(
        "--engine",
        metavar="ENGINE",
        help="Run on `spark`, or on the `local` engine, which needs no Java. The default is the config's `engine`.",
    ),
]


def run(
    night: Annotated[
        str | None,
        Option(metavar="YYYY-MM-DD", help="The night to publish. The default is tonight, in the schedule's time zone."),
    ] = None,
    weight: options.Weights = None,
    k: options.K = None,
    top_k: options.TopK = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Fuse and audit the night, but publish nothing.")] = False,
    skip_audit: SkipAudit = None,
    republish: Republish = False,
    skip_rerank: SkipRerank = False,
    no_wait: NoWait = False,
    engine: Engine = None,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Fuse and publish one night, without a scheduler.

    This reads the night's dumps, fuses them and audits the result. If the audit passes, it publishes a new release and
    updates any sinks. A night that is already up to date is left as it is, so the command is safe to repeat. Options
    such as `--weight` replace the config's settings for this run only. For example:

        nightfuse run --night 2026-12-30 --weight e5=2
    """
    print_result = output.print_json if json else _print_run
    with (
        output.print_result_if_incomplete(print_result),
        options.load_project_with_progress(config, "Working") as project,
    ):
        result = project.run(
            night,
            weights=options.parse_pairs(weight, "--weight"),
            k=k,
            top_k=top_k,
            dry_run=dry_run,
            skip_audit=options.parse_skip_audit(skip_audit),
            republish=republish,
            skip_rerank=skip_rerank,
            no_wait=no_wait,
            engine=engine,
        )
    print_result(result)


def _print_run(result: "RunResult") -> None:
    output.print_line(str(result))


def backfill(
    first: Annotated[str, Option("--from", metavar="YYYY-MM-DD", help="The first night.")],
    last: Annotated[str, Option("--to", metavar="YYYY-MM-DD", help="The last night, which is included.")],
    plan: Annotated[bool, Option("--plan", help="Only report what each night needs, and change nothing.")] = False,
    weight: options.Weights = None,
    k: options.K = None,
    top_k: options.TopK = None,
    skip_audit: SkipAudit = None,
    republish: Republish = False,
    skip_rerank: SkipRerank = False,
    no_wait: NoWait = False,
    engine: Engine = None,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Bring a range of nights up to date, oldest first.

    Each night is handled as by `nightfuse run`. A night that fails does not stop the others, but the exit code is
    then 1. Nights that are up to date are skipped, so an interrupted backfill can be started again. For example:

        nightfuse backfill --from 2026-12-01 --to 2026-12-30
    """
    print_results = partial(_print_backfill, as_json=json)
    with (
        output.print_result_if_incomplete(print_results),
        options.load_project_with_progress(config, "Working") as project,
    ):
        results = project.backfill(
            first,
            last,
            plan=plan,
            weights=options.parse_pairs(weight, "--weight"),
            k=k,
            top_k=top_k,
            skip_audit=options.parse_skip_audit(skip_audit),
            republish=republish,
            skip_rerank=skip_rerank,
            no_wait=no_wait,
            engine=engine,
        )
    print_results(results)
    if any(result.error for result in results):
        raise Exit(1)


def _print_backfill(results: list["RunResult"], as_json: bool) -> None:
    """Print each failed night's error in full, and then all nights' results."""
    nights = []
    for result in results:
        if result.error:
            # The result's own `detail` suggests settings as they are written in the config, and not as options.
            message = output.format_error(result.error)
            output.print_error(message)
            result = replace(result, detail=" ".join(message.split()))
        nights.append(result)
    if as_json:
        output.print_json(nights)
    else:
        rows = [[result.night, result.state, result.release_id, result.detail] for result in nights]
        output.print_table(["night", "state", "release", "detail"], rows)


def sync(
    force: Annotated[
        bool,
        Option("--force", help="Load the release even if the sink is up to date, or was filled from another store."),
    ] = False,
    config: options.ConfigFile = None,
) -> None:
    """Load the live release into each sink that is behind.

    A sink is another system, such as PostgreSQL, that holds a copy of the live release. Runs, rollbacks and blocks
    update the sinks by themselves, so you need this only after adding a sink or after one was unreachable.
    """
    with options.load_project_with_progress(config, "Loading") as project:
        if not project.config.sinks.configured:
            raise NightfuseError("The config has no sink. Add one, as in `sinks: {postgres: {url_variable: NAME}}`.")
        project.sync(force=force)
