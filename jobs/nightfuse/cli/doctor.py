"""`nightfuse doctor`."""

from typing import Annotated

from typer import Exit, Option

from nightfuse.cli import options, output


def doctor(
    night: Annotated[
        str | None, Option(metavar="YYYY-MM-DD", help="The dumps to try. Default: the newest of the last week.")
    ] = None,
    master: Annotated[str | None, Option(help="As your Airflow connection has it. Default: `spark.master`.")] = None,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Try what a first night needs, and say what to mend."""
    from nightfuse.config.loading import load, parse_night, spark_log
    from nightfuse.doctor import examine
    from nightfuse.store.records import now

    loaded, results = load(config), []
    if master:
        loaded = loaded.model_copy(update={"spark": loaded.spark.model_copy(update={"master": master})})
    day = parse_night(night) if night else loaded.schedule.night_of(now())
    with output.without_logs("nightfuse.spark"):
        for result in examine(loaded, day, bool(night), spark_log(config)):
            results.append(result)
            if not json:
                output.line(f"{'ok  ' if result.is_fine else 'MEND'}  {result.subject}: {result.finding}")
    if json:
        output.as_json(list(map(vars, results)))
    raise Exit(0 if all(result.is_fine for result in results) else 1)
