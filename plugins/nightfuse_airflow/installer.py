"""Install a table's DAGs into an existing Airflow, and remove them again.

This is the work of `nightfuse airflow install` and `uninstall`. A table is the Delta table of rankings that one config
defines. For the table `shop`, the installer writes one file, `nightfuse_shop_nightly.py`, which calls `create_dags`
with the path of the config.

This module does not import Airflow.
"""

import ast
import os
import re
from configparser import ConfigParser
from pathlib import Path

from nightfuse.errors import NightfuseError, Remedy
from nightfuse.internal.config.loading import load_config
from nightfuse.internal.config.schema import name_prefix

# Every installed file starts with this. A file without it is someone else's, and is never overwritten or deleted.
_HEADING = "# Written by `nightfuse airflow install`"
_DAG_FILE = """\
{heading}, which overwrites any change.
from nightfuse_airflow import create_dags

create_dags({config!r})
"""
_CALL = re.compile(r"^create_dags\((?P<config>'.*'|\".*\")[,)]", re.MULTILINE)


def find_installed_tables(dags: Path) -> dict[str | None, str]:
    """Return each installed table's config path, by the table's name. The table without a name has the key None."""
    config_paths: dict[str | None, str] = {}
    for dag_file in sorted(dags.glob("nightfuse*_nightly.py")):
        config_path = _read_config_path(dag_file)
        if config_path:
            name = dag_file.stem.removesuffix("_nightly").removeprefix("nightfuse").removeprefix("_")
            config_paths[name or None] = config_path
    return config_paths


def find_airflow_folders(home: Path) -> tuple[Path, Path]:
    """Return the DAGs folder and the plugins folder of the Airflow whose home is given.

    Raises:
        NightfuseError: Neither the home nor the DAGs folder exists.
    """
    settings = ConfigParser(interpolation=None)
    settings.read(home / "airflow.cfg")

    def find_folder(kind: str) -> Path:
        # Airflow looks in the same order: the environment, then airflow.cfg, then the default.
        from_environment = os.environ.get(f"AIRFLOW__CORE__{kind.upper()}_FOLDER")
        folder = from_environment or settings.get("core", f"{kind}_folder", fallback=str(home / kind))
        return Path(folder).expanduser()

    dags = find_folder("dags")
    if not (home.is_dir() or dags.is_dir()):
        raise NightfuseError(f"There is no Airflow at {home}. Name its home with --home or AIRFLOW_HOME.")
    return dags, find_folder("plugins")


def install(config: Path, dags: Path, plugins: Path, replace: bool = False) -> Path:
    """Write a table's DAG file. If the config was installed before under another name, that file is removed.

    Args:
        config: The absolute path of the table's config.
        dags: Airflow's DAGs folder.
        plugins: Airflow's plugins folder, from which the files of earlier versions are removed.
        replace: Install the config even if another one is installed under the same name.

    Returns:
        The file that was written.

    Raises:
        NightfuseError: Another config has the name, or someone else's file is in the way.
    """
    name = load_config(config).name
    dag_file = dags / f"{name_prefix(name)}_nightly.py"
    if dag_file.exists() and not _is_written_by_installer(dag_file):
        raise NightfuseError(f"{dag_file} was not written by this command, and is left as it is. Move it away first.")

    installed_tables = find_installed_tables(dags)
    if name in installed_tables and not replace and not _is_same_path(installed_tables[name], config):
        raise NightfuseError(
            f"The DAG {dag_file.stem} is installed for {installed_tables[name]}. Give this config a `name` of its own, "
            "or replace the other one with ",
            Remedy("replace", True),
            ".",
        )
    for installed_name, installed_path in installed_tables.items():
        if installed_name != name and _is_same_path(installed_path, config):
            uninstall(installed_name, dags, plugins)

    dags.mkdir(parents=True, exist_ok=True)
    dag_file.write_text(_DAG_FILE.format(heading=_HEADING, config=str(config)), "utf-8")
    _delete_files_of_earlier_versions(name, dags, plugins)
    return dag_file


def uninstall(name: str | None, dags: Path, plugins: Path) -> Path:
    """Delete a table's DAG file.

    Args:
        name: The table's name, or None for the table without a name.
        dags: Airflow's DAGs folder.
        plugins: Airflow's plugins folder, from which the files of earlier versions are removed.

    Returns:
        The file that was deleted.

    Raises:
        NightfuseError: The table is not installed.
    """
    dag_file = dags / f"{name_prefix(name)}_nightly.py"
    if not _is_written_by_installer(dag_file):
        listing = ", ".join(other or "one without a name" for other in find_installed_tables(dags)) or "none"
        raise NightfuseError(
            f"The DAG {dag_file.stem} is not installed in {dags}. The tables installed there: {listing}."
        )
    dag_file.unlink()
    _delete_files_of_earlier_versions(name, dags, plugins)
    return dag_file


def _read_config_path(dag_file: Path) -> str | None:
    """Return the path of the config that a DAG file was installed for, or None if the file does not say."""
    if not _is_written_by_installer(dag_file):
        return None
    call = _CALL.search(dag_file.read_text("utf-8"))
    if call:
        return ast.literal_eval(call["config"])
    pointer = dag_file.with_suffix(".config")  # Version 0.2.0 kept the path in this file.
    return pointer.read_text("utf-8").removesuffix("\n") if pointer.exists() else None


def _delete_files_of_earlier_versions(name: str | None, dags: Path, plugins: Path) -> None:
    """Delete the copied DAG files and plugin of version 0.2.0, which would clash with those of the package."""
    prefix = name_prefix(name)
    for copy in (dags / f"{prefix}_rollback.py", dags / f"{prefix}_block.py", plugins / "nightfuse_plugin.py"):
        if _is_written_by_installer(copy):
            copy.unlink()
    for kind in ("nightly", "rollback", "block"):
        (dags / f"{prefix}_{kind}.config").unlink(missing_ok=True)
    (plugins / f"{prefix}_pages.config").unlink(missing_ok=True)


def _is_written_by_installer(file: Path) -> bool:
    return file.exists() and file.read_bytes().startswith(_HEADING.encode())


def _is_same_path(first: str | Path, second: str | Path) -> bool:
    return os.path.realpath(first) == os.path.realpath(second)
