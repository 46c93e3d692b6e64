"""`nightfuse airflow up`, `install` and `uninstall`."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from nightfuse.cli import options, output
from nightfuse.errors import NightfuseError

Home = Annotated[Path | None, Option(help="Airflow's home. Default: $AIRFLOW_HOME, then ~/airflow.")]
app = Typer(help="Start a local Airflow with the DAG, or put the DAG into yours.", no_args_is_help=True)


@app.command()
def up(port: Annotated[int, Option(min=1, max=65535)] = 8080, config: options.ConfigFile = None) -> None:
    """Start Airflow on this machine, for this machine only. Ctrl-C stops it."""
    from nightfuse.internal.config.loading import find_config
    from nightfuse_airflow.local import LocalAirflow

    airflow = LocalAirflow(find_config(config), port)
    with airflow.serving() as running:
        output.line(f"Airflow is at {airflow.url}/dags/{airflow.dag_id}")
        output.line(f"Log in as admin, with the password in {airflow.password_file}")
        print(flush=True)
        running.watch()


@app.command()
def install(
    home: Home = None,
    replace: Annotated[bool, Option("--replace", help="Even if another config is installed under its name.")] = False,
    config: options.ConfigFile = None,
) -> None:
    """Put the DAGs into an existing Airflow, which must have this package installed."""
    from nightfuse.internal.config.loading import find_config, load_config
    from nightfuse.internal.store import table_name
    from nightfuse_airflow import installer

    loaded = load_config(config)
    with suppress(OSError):  # a scheduler need not reach the store
        table_name.open_store(loaded)
    connection = loaded.spark.connection
    for path in installer.install(find_config(config), *_folders(home), replace):
        output.line(f"Wrote {path}")
    output.line(
        "After the first table, and after an upgrade, restart Airflow's API server, so that it loads the pages."
    )
    if loaded.engine == "local":
        return
    output.line(f"The Airflow connection {connection or 'nightfuse_spark'} chooses the Spark master.")
    if connection is None:
        output.line("Without it, the config's `spark.master` does.")


@app.command()
def uninstall(
    name: Annotated[
        str | None, Option(help='The table, or "" for the one without a name. Default: the config\'s.')
    ] = None,
    home: Home = None,
    config: options.ConfigFile = None,
) -> None:
    """Take a table's DAGs out of an Airflow. Its store, and Airflow's record of its runs, stay."""
    from nightfuse.internal.config.loading import find_config, load_config
    from nightfuse_airflow import installer

    folders = _folders(home)
    installed = {os.path.realpath(path): table for table, path in installer.tables_in(folders[1]).items()}
    if name is None:
        path = os.path.realpath(find_config(config))  # by its path, so that a broken config can be removed too
        name = installed[path] if path in installed else load_config(config).name
        if path not in installed and name in installed.values():
            raise NightfuseError("Another config is installed under this one's name. To remove that, give --name.")
    elif name not in ("", *installed.values()):
        raise NightfuseError(f"No table {name!r} is installed.")
    for file in installer.uninstall(name or None, *folders):
        output.line(f"Removed {file}")


def _folders(home: Path | None) -> tuple[Path, Path]:
    from nightfuse_airflow import installer

    return installer.folders_of(home or Path(os.environ.get("AIRFLOW_HOME", "~/airflow")).expanduser())
