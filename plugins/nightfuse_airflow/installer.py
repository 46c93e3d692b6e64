"""Copy the DAGs and the plugin into an Airflow, each with a note beside it that names the config."""

import os
from configparser import ConfigParser
from pathlib import Path

from nightfuse.errors import NightfuseError

_HEADING = "# Written by `nightfuse airflow install`, which overwrites any change.\n"
_PACKAGE = Path(__file__).parent
# A wheel holds the files inside this package. In a checkout they lie at the top.
_ROOT = _PACKAGE if (_PACKAGE / "dags").is_dir() else _PACKAGE.parents[1]


def config_of(file: str) -> str | None:
    """The config that an installed DAG or plugin was installed for. Otherwise the usual places apply."""
    note = Path(file).with_suffix(".config")
    return note.read_text("utf-8").removesuffix("\n") if note.exists() else None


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


def install(config: Path, dags: Path, plugins: Path) -> list[Path]:
    sources = {
        folder / source.name: source
        for kind, folder in (("dags", dags), ("plugins", plugins))
        for source in sorted((_ROOT / kind).glob("nightfuse_*.py"))
    }
    for target in sources:
        if target.exists() and not target.read_text().startswith(_HEADING):
            raise NightfuseError(f"{target} was not written by this command, and is left as it is. Move it away first.")
    for target, source in sources.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        target.with_suffix(".config").write_text(f"{config}\n", "utf-8")
        target.write_text(_HEADING + source.read_text())
    return [path for target in sources for path in (target, target.with_suffix(".config"))]
