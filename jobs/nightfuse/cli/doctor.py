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
    from nightfuse.internal.config.loading import (
        create_work_folder,
        find_config,
        load_config,
        new_spark_log_path,
        parse_night,
    )
    from nightfuse.internal.doctor import examine
    from nightfuse.internal.store.records import now

    loaded, results = load_config(config), []
    if master:
        loaded = loaded.model_copy(update={"spark": loaded.spark.model_copy(update={"master": master})})
    day = parse_night(night) if night else loaded.schedule.night_at(now())
    with output.without_logs("nightfuse.spark"):
        for result in examine(
            loaded, day, bool(night), new_spark_log_path(create_work_folder(find_config(config).parent).parent)
        ):
            results.append(result)
            if not json:
                output.line(f"{'ok  ' if result.is_fine else 'MEND'}  {result.subject}: {result.finding}")
    if json:
        output.as_json(list(map(vars, results)))
    raise Exit(0 if all(result.is_fine for result in results) else 1)
