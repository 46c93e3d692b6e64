"""The commands `nightfuse airflow up`, `install` and `uninstall`. The package `nightfuse_airflow` does their work."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Option

from nightfuse.cli import options, output
from nightfuse.errors import NightfuseError

GROUP_HELP = """Run the nightly DAG in Airflow.

Use `up` to start a private Airflow on this machine, or `install` to add the DAGs to an Airflow that you already have.
"""

Home = Annotated[
    Path | None,
    Option(metavar="DIR", help="Airflow's home folder. The default is `AIRFLOW_HOME`, or else `~/airflow`."),
]


def up(
    port: Annotated[int, Option(metavar="PORT", min=1, max=65535, help="The port for Airflow's UI.")] = 8080,
    configs: Annotated[
        list[Path] | None,
        Option(
            "--config",
            "-c",
            metavar="FILE",
            help="A config file. Repeat this option to run several tables. The default is the file that "
            "`NIGHTFUSE_CONFIG` names, or else `./nightfuse.yaml`.",
        ),
    ] = None,
) -> None:
    """Start a private Airflow with this project's DAGs.

    Only this machine can connect to it. It keeps its database and logs in `.nightfuse`, beside the first config, and
    does not touch any other Airflow. A service of Airflow that dies is restarted. Press Ctrl-C to stop it.
    """
    from nightfuse.internal.config.loading import find_config
    from nightfuse_airflow.local import LocalAirflow

    files = [find_config(config) for config in configs] if configs else [find_config()]
    airflow = LocalAirflow(files[0], port, other_configs=files[1:])
    with airflow.start_services() as supervisor:
        output.print_line(f"Airflow is at {airflow.url}/dags/{airflow.dag_id}")
        output.print_line(f"Log in as admin, with the password in {airflow.password_file}")
        print(flush=True)  # A program that reads this through a pipe needs the address now.
        supervisor.watch()


def install(
    home: Home = None,
    replace: Annotated[
        bool, Option("--replace", help="Replace the DAGs of another config that has the same `name`.")
    ] = False,
    config: options.ConfigFile = None,
) -> None:
    """Add this project's DAGs to an existing Airflow.

    This writes one file into Airflow's DAGs folder, which calls `create_dags` with the path of the config. That Airflow
    must have nightfuse installed. If you deploy DAGs from git, write that call yourself instead.
    """
    from nightfuse.internal.config.loading import find_config, load_config
    from nightfuse.internal.store.table_name import open_store
    from nightfuse_airflow import installer

    settings = load_config(config)
    # Opening the store refuses one that belongs to another table. A scheduler need not be able to reach it, though.
    with suppress(OSError):
        open_store(settings)
    dags_folder, plugins_folder = _find_airflow_folders(home)
    dag_file = installer.install(find_config(config), dags_folder, plugins_folder, replace)
    output.print_line(f"Wrote {dag_file}")
    output.print_line("If you have just installed or upgraded nightfuse, restart Airflow's API server for its pages.")
    if settings.engine == "local":
        return
    connection = settings.spark.connection
    output.print_line(f"The Airflow connection {connection or 'nightfuse_spark'} chooses the Spark master.")
    if connection is None:
        output.print_line("If there is no such connection, the config's `spark.master` is used.")


def uninstall(
    name: Annotated[
        str | None,
        Option(
            "--name",
            metavar="NAME",
            help='The name of the table to remove, or `""` for the table without a name. The default is the table '
            "of the config.",
        ),
    ] = None,
    home: Home = None,
    config: options.ConfigFile = None,
) -> None:
    """Remove a table's DAGs from an Airflow.

    The table's store stays, and so does Airflow's record of its runs.
    """
    from nightfuse_airflow import installer

    dags_folder, plugins_folder = _find_airflow_folders(home)
    table = _choose_table(name, config, installer.find_installed_tables(dags_folder))
    dag_file = installer.uninstall(table, dags_folder, plugins_folder)
    output.print_line(f"Removed {dag_file}")


def _choose_table(name: str | None, config: Path | None, config_by_table: dict[str | None, str]) -> str | None:
    """Return the installed table that `--name` or `--config` means. None means the table without a name."""
    from nightfuse.internal.config.loading import find_config, load_config

    if name is not None:
        if name and name not in config_by_table:
            raise NightfuseError(f"No table {name!r} is installed.")
        return name or None

    # The config is first looked up by its path, so that one that no longer loads can still be removed.
    table_by_path = {os.path.realpath(path): table for table, path in config_by_table.items()}
    path = os.path.realpath(find_config(config))
    if path in table_by_path:
        return table_by_path[path]
    table = load_config(config).name
    if table in config_by_table:
        raise NightfuseError("Another config is installed under this one's name. To remove that one, use --name.")
    return table


def _find_airflow_folders(home: Path | None) -> tuple[Path, Path]:
    """Return Airflow's DAGs folder and its plugins folder."""
    from nightfuse_airflow import installer

    return installer.find_airflow_folders(home or Path(os.environ.get("AIRFLOW_HOME", "~/airflow")).expanduser())
