"""Copy a table's DAGs, and the plugin, into an Airflow. A note beside each names the config."""

import os
from configparser import ConfigParser
from pathlib import Path

from nightfuse.errors import NightfuseError, Remedy
from nightfuse.internal.config.loading import find_config, load_config
from nightfuse.internal.config.schema import Config, name_prefix

_HEADING = "# Written by `nightfuse airflow install`"
_PACKAGE = Path(__file__).parent
# A wheel holds the files inside this package. In a checkout they lie at the top.
_ROOT = _PACKAGE if (_PACKAGE / "dags").is_dir() else _PACKAGE.parents[1]
_DAGS, _PLUGIN, _NOTE = ("nightly", "rollback", "block"), "nightfuse_plugin.py", ".config"


def _noted(note: Path) -> str | None:
    return note.read_text("utf-8").removesuffix("\n") if note.exists() else None


def config_of(dag_file: str) -> tuple[str, Config]:
    """The config that a DAG was installed for. Without a note, the usual places apply."""
    noted = _noted(Path(dag_file).with_suffix(_NOTE))
    config = load_config(path := str(find_config(noted)))
    if noted and Path(dag_file).stem.rpartition("_")[0] != config.prefix:  # it could take over another table's DAGs
        raise NightfuseError(f"The `name` in {path} has changed. Run `nightfuse airflow install` again.")
    return path, config


def tables_in(plugins: Path) -> dict[str | None, str]:
    """Each installed table's config, by its name."""
    notes = sorted(plugins.glob(f"nightfuse*_pages{_NOTE}"))
    return {note.stem.removeprefix("nightfuse").removesuffix("_pages")[1:] or None: str(_noted(note)) for note in notes}


def folders_of(home: Path) -> tuple[Path, Path]:
    """The DAGs folder and the plugins folder, found as Airflow finds them."""
    settings = ConfigParser(interpolation=None)
    settings.read(home / "airflow.cfg")
    dags, plugins = (
        Path(
            os.environ.get(f"AIRFLOW__CORE__{kind.upper()}_FOLDER")
            or settings.get("core", f"{kind}_folder", fallback=str(home / kind))
        ).expanduser()
        for kind in ("dags", "plugins")
    )
    if not (home.is_dir() or dags.is_dir()):
        raise NightfuseError(f"There is no Airflow at {home}. Name its home with --home or AIRFLOW_HOME.")
    return dags, plugins


def _files_of(name: str | None, dags: Path, plugins: Path) -> tuple[dict[Path, Path], list[Path]]:
    """A table's DAG files, each with its source, and its notes."""
    sources = {dags / f"{name_prefix(name)}_{dag}.py": _ROOT / "dags" / f"nightfuse_{dag}.py" for dag in _DAGS}
    return sources, [*(file.with_suffix(_NOTE) for file in sources), plugins / f"{name_prefix(name)}_pages{_NOTE}"]


def _require_ours(files: list[Path]) -> None:
    for file in files:
        if file.exists() and not file.read_bytes().startswith(_HEADING.encode()):
            raise NightfuseError(f"{file} was not written by this command, and is left as it is. Move it away first.")


def install(config: Path, dags: Path, plugins: Path, replace: bool = False) -> list[Path]:
    name = load_config(config).name
    sources, notes = _files_of(name, dags, plugins)
    nightly = next(iter(sources))
    sources[plugins / _PLUGIN] = _ROOT / "plugins" / _PLUGIN
    _require_ours(list(sources))
    if nightly.exists() and not replace:
        earlier = _noted(notes[0])
        # Version 0.1.0 wrote the path into the DAG's file.
        if not (
            os.path.realpath(earlier) == os.path.realpath(config)
            if earlier
            else repr(str(config)) in nightly.read_text()
        ):
            raise NightfuseError(
                f"The DAG {nightly.stem} is installed for {earlier or 'another config'}. Give this one a `name` of "
                "its own, or take the other's place with ",
                Remedy("replace", True),
                ".",
            )
    for other, path in tables_in(plugins).items():
        if other != name and os.path.realpath(path) == os.path.realpath(config):  # it has been renamed
            uninstall(other, dags, plugins)
    contents = dict.fromkeys(notes, f"{config}\n")
    contents |= {
        file: f"{_HEADING}, which overwrites any change.\n{source.read_text()}" for file, source in sources.items()
    }
    for file, content in contents.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content, "utf-8")
    return list(contents)


def uninstall(name: str | None, dags: Path, plugins: Path) -> list[Path]:
    """The plugin goes with the last table."""
    sources, notes = _files_of(name, dags, plugins)
    if not (found := [file for file in (*sources, *notes) if file.exists()]):
        known = ", ".join(other or "one without a name" for other in tables_in(plugins)) or "none"
        raise NightfuseError(f"The DAG {name_prefix(name)}_nightly is not installed in {dags}. Its tables: {known}.")
    code = [*sources, *([] if tables_in(plugins).keys() - {name} else [plugins / _PLUGIN])]
    _require_ours(code)
    found += [file for file in code if file not in found and file.exists()]
    for file in found:
        file.unlink()
    return found
