"""Install a table's DAGs and the plugin into an existing Airflow, and remove them again.

This is the work of `nightfuse airflow install` and `uninstall`. A table is the Delta table of rankings that one config
defines. The DAG files are copied as they are, under names that start with the table's prefix. A small "pointer file"
beside each copy holds the path of the table's config. For the table `shop`, these files are written:

    dags/nightfuse_shop_nightly.py        A DAG file. There are two more, which end in `_rollback` and `_block`.
    dags/nightfuse_shop_nightly.config    Its pointer file.
    plugins/nightfuse_plugin.py           The plugin, which all tables share.
    plugins/nightfuse_shop_pages.config   The pointer file from which the plugin's pages learn of the table.

This module does not import Airflow.
"""

import os
from configparser import ConfigParser
from pathlib import Path

from nightfuse.errors import NightfuseError, Remedy
from nightfuse.internal.config.loading import find_config, load_config
from nightfuse.internal.config.schema import Config, name_prefix

# Every copied file starts with this. A file without it is someone else's, and is never overwritten or deleted.
_HEADING = "# Written by `nightfuse airflow install`"
_DAG_KINDS = ("nightly", "rollback", "block")
_PLUGIN_FILE = "nightfuse_plugin.py"
_POINTER_SUFFIX = ".config"
_PACKAGE = Path(__file__).parent
# A wheel has the folders `dags` and `plugins` inside this package. A checkout has them at its top.
_SOURCE_ROOT = _PACKAGE if (_PACKAGE / "dags").is_dir() else _PACKAGE.parents[1]


def load_dag_config(dag_file: str) -> tuple[str, Config]:
    """Load the config that a DAG file was installed for.

    Args:
        dag_file: The DAG's `__file__`. If it has no pointer file, as in a checkout, the config is the file that
            `NIGHTFUSE_CONFIG` names, or else `./nightfuse.yaml`.

    Returns:
        The config's path and its settings.

    Raises:
        NightfuseError: The config is missing or invalid, or its `name` has changed since it was installed.
    """
    installed_path = _read_pointer(Path(dag_file).with_suffix(_POINTER_SUFFIX))
    config_path = str(find_config(installed_path))
    config = load_config(config_path)
    # The DAG ids come from the config's name, so with a new name this file could replace another table's DAGs.
    installed_prefix = Path(dag_file).stem.rpartition("_")[0]
    if installed_path and installed_prefix != config.prefix:
        raise NightfuseError(f"The `name` in {config_path} has changed. Run `nightfuse airflow install` again.")
    return config_path, config


def find_installed_tables(plugins: Path) -> dict[str | None, str]:
    """Return each installed table's config path, by the table's name. The table without a name has the key None."""
    config_paths: dict[str | None, str] = {}
    for pointer in sorted(plugins.glob(f"nightfuse*_pages{_POINTER_SUFFIX}")):
        prefix = pointer.stem.removesuffix("_pages")
        name = prefix.removeprefix("nightfuse").removeprefix("_")
        config_paths[name or None] = str(_read_pointer(pointer))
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


def install(config: Path, dags: Path, plugins: Path, replace: bool = False) -> list[Path]:
    """Write a table's DAG files, its pointer files and the plugin.

    If the config was installed before under another name, the files with the old name are removed.

    Args:
        config: The absolute path of the table's config.
        dags: Airflow's DAGs folder.
        plugins: Airflow's plugins folder.
        replace: Install the config even if another one is installed under the same name.

    Returns:
        The files that were written.

    Raises:
        NightfuseError: Another config has the name, or someone else's file is in the way.
    """
    name = load_config(config).name
    source_by_copy = {_dag_file(dags, name, kind): _dag_file(_SOURCE_ROOT / "dags", None, kind) for kind in _DAG_KINDS}
    source_by_copy[plugins / _PLUGIN_FILE] = _SOURCE_ROOT / "plugins" / _PLUGIN_FILE
    _require_written_by_installer(list(source_by_copy))
    if not replace:
        _require_name_is_available(_dag_file(dags, name, "nightly"), config)

    for installed_name, installed_path in find_installed_tables(plugins).items():
        if installed_name != name and _is_same_path(installed_path, config):
            uninstall(installed_name, dags, plugins)

    # The pointer files come first, because Airflow may parse a DAG file as soon as it appears.
    contents = dict.fromkeys(_pointer_files(name, dags, plugins), f"{config}\n")
    for copy, source in source_by_copy.items():
        contents[copy] = f"{_HEADING}, which overwrites any change.\n{source.read_text()}"
    for file, content in contents.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content, "utf-8")
    return list(contents)


def uninstall(name: str | None, dags: Path, plugins: Path) -> list[Path]:
    """Delete a table's DAG files and pointer files, and also the plugin if no other table is installed.

    Args:
        name: The table's name, or None for the table without a name.
        dags: Airflow's DAGs folder.
        plugins: Airflow's plugins folder.

    Returns:
        The files that were deleted.

    Raises:
        NightfuseError: The table is not installed, or one of the files is someone else's.
    """
    installed_names = find_installed_tables(plugins).keys()
    dag_files = [_dag_file(dags, name, kind) for kind in _DAG_KINDS]
    table_files = [*dag_files, *_pointer_files(name, dags, plugins)]
    if not any(file.exists() for file in table_files):
        listing = ", ".join(other or "one without a name" for other in installed_names) or "none"
        raise NightfuseError(
            f"The DAG {name_prefix(name)}_nightly is not installed in {dags}. The tables installed there: {listing}."
        )

    has_other_tables = any(other != name for other in installed_names)
    shared_files = [] if has_other_tables else [plugins / _PLUGIN_FILE]
    _require_written_by_installer([*dag_files, *shared_files])
    deleted = [file for file in (*table_files, *shared_files) if file.exists()]
    for file in deleted:
        file.unlink()
    return deleted


def _dag_file(dags: Path, name: str | None, kind: str) -> Path:
    return dags / f"{name_prefix(name)}_{kind}.py"


def _pointer_files(name: str | None, dags: Path, plugins: Path) -> list[Path]:
    beside_dags = [_dag_file(dags, name, kind).with_suffix(_POINTER_SUFFIX) for kind in _DAG_KINDS]
    return [*beside_dags, plugins / f"{name_prefix(name)}_pages{_POINTER_SUFFIX}"]


def _read_pointer(pointer: Path) -> str | None:
    """Return the config path that a pointer file holds, or None if there is no such file."""
    return pointer.read_text("utf-8").removesuffix("\n") if pointer.exists() else None


def _is_same_path(first: str | Path, second: str | Path) -> bool:
    return os.path.realpath(first) == os.path.realpath(second)


def _require_written_by_installer(files: list[Path]) -> None:
    for file in files:
        if file.exists() and not file.read_bytes().startswith(_HEADING.encode()):
            raise NightfuseError(f"{file} was not written by this command, and is left as it is. Move it away first.")


def _require_name_is_available(nightly_dag: Path, config: Path) -> None:
    """Check that a nightly DAG file is either absent or was installed for this same config."""
    if not nightly_dag.exists():
        return
    installed_path = _read_pointer(nightly_dag.with_suffix(_POINTER_SUFFIX))
    if installed_path:
        is_same_config = _is_same_path(installed_path, config)
    else:
        # A DAG file that version 0.1.0 installed has no pointer file, and holds the config's path itself.
        is_same_config = repr(str(config)) in nightly_dag.read_text()
    if not is_same_config:
        raise NightfuseError(
            f"The DAG {nightly_dag.stem} is installed for {installed_path or 'another config'}. Give this config a "
            "`name` of its own, or replace the other one with ",
            Remedy("replace", True),
            ".",
        )
