"""`nightfuse airflow up` and `nightfuse airflow install`."""

import os
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from nightfuse.cli import options, output

app = Typer(help="Start a local Airflow with the DAG, or put the DAG into yours.", no_args_is_help=True)


@app.command()
def up(port: Annotated[int, Option(min=1, max=65535)] = 8080, config: options.ConfigFile = None) -> None:
    """Start Airflow on this machine, for this machine only. Ctrl-C stops it."""
    from nightfuse.config.loading import find
    from nightfuse_airflow.local import LocalAirflow

    airflow = LocalAirflow(find(config), port)
    with airflow.serving() as running:
        output.line(f"Airflow is at {airflow.url}/dags/nightfuse_nightly")
        output.line(f"Log in as admin, with the password in {airflow.password_file}")
        print(flush=True)
        running.watch()


@app.command()
def install(
    home: Annotated[Path | None, Option(help="Airflow's home. Default: $AIRFLOW_HOME, then ~/airflow.")] = None,
    config: options.ConfigFile = None,
) -> None:
    """Put the DAGs into an existing Airflow, which must have this package installed."""
    from nightfuse.config.loading import find, load
    from nightfuse_airflow import installer

    loaded = load(config)
    connection = loaded.spark.connection
    folders = installer.folders_of(home or Path(os.environ.get("AIRFLOW_HOME", "~/airflow")).expanduser())
    for path in installer.install(find(config), *folders):
        output.line(f"Wrote {path}")
    output.line("Restart Airflow's API server, so that it loads the pages.")
    if loaded.engine == "local":
        return
    output.line(f"The Airflow connection {connection or 'nightfuse_spark'} chooses the Spark master.")
    if connection is None:
        output.line("Without it, the config's `spark.master` does.")
