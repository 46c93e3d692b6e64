"""Find the config file, read it, make every path in it absolute, and register its connections."""

import os
from collections.abc import Mapping
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any

import yaml

from nightfuse.errors import NightfuseError
from nightfuse.internal import connections
from nightfuse.internal.config.endpoints import ModelEndpoint
from nightfuse.internal.config.extensions import locate_extensions
from nightfuse.internal.config.locations import CLOUD_PREFIXES, validate_location
from nightfuse.internal.config.schema import Config

CONFIG_VARIABLE = "NIGHTFUSE_CONFIG"
# This folder, beside the config, holds logs, the local Airflow and the HTTP service's copy of the release.
WORK_FOLDER = ".nightfuse"


class _TextOnlyLoader(yaml.BaseLoader):
    """Reads YAML with every value as text or None, and leaves the conversion to pydantic.

    YAML's own typing would turn the id `042` into 34, and a model called `no` into False.
    """

    def construct_scalar(self, node: Any) -> Any:
        is_null = not node.style and node.value in ("", "~", "null", "Null", "NULL")
        return None if is_null else node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        """Build a mapping with YAML's merge key `<<`, and refuse a repeated key, which would silently win."""
        own: dict[Any, Any] = {}
        merged: dict[Any, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise yaml.MarkedYAMLError(problem="a key must be a name", problem_mark=key.start_mark)
            if key.value in own:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
            if key.value == "<<" and isinstance(value, yaml.MappingNode):
                merged |= self.construct_mapping(value)
            else:
                own[key.value] = self.construct_object(value, deep=True)
        return merged | own


def find_config(path: str | os.PathLike[str] | None = None) -> Path:
    """Return the absolute path of the config: the given one, else `$NIGHTFUSE_CONFIG`, else `./nightfuse.yaml`.

    Raises:
        NightfuseError: There is no file at that path.
    """
    # An empty path, as from a variable that was never set, must not select the default config and its store.
    if path is None:
        path = os.environ.get(CONFIG_VARIABLE) or "nightfuse.yaml"
    file = Path(path).absolute()
    if not file.is_file():
        raise NightfuseError(
            f"There is no config at {file}. Write one with `nightfuse init`, or name one with -c or {CONFIG_VARIABLE}."
        )
    return file


def load_config(path: str | os.PathLike[str] | None = None) -> Config:
    """Read and validate the config file that `find_config` finds. Relative paths start from the file's folder.

    Raises:
        NightfuseError: The file is missing, is not YAML, or has an invalid setting.
    """
    file = find_config(path)
    try:
        document = yaml.load(file.read_bytes(), _TextOnlyLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        advice = 'Check the indentation, and put quotes around a path, as in "dumps/{night}".'
        raise NightfuseError(f"{file}, line {line}: {error.problem}. {advice}") from None
    except RecursionError:
        raise NightfuseError(f"{file} is nested too deeply to be a config.") from None
    except yaml.YAMLError:
        raise NightfuseError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    return _validate_config(document, file.parent, str(file))


def parse_config(settings: Mapping[str, Any], folder: Path, source: str) -> Config:
    """Validate a config that a Python caller gives as a dict.

    Args:
        settings: The settings, nested as in the file. A path may be a `Path`.
        folder: The folder that relative paths start from.
        source: What error messages call the config.

    Returns:
        The config, with every path made absolute.

    Raises:
        NightfuseError: A setting is invalid.
    """
    return _validate_config(_to_plain_values(settings), folder, source)


def _to_plain_values(value: Any) -> Any:
    """Turn the mappings and paths that a Python caller may use into the dicts and strings that YAML gives."""
    if isinstance(value, Mapping):
        return {key: _to_plain_values(inner) for key, inner in value.items()}
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _validate_config(document: Any, folder: Path, source: str) -> Config:
    if isinstance(document, dict):
        # A section whose lines are all commented out is None, and keeps its defaults.
        document = {section: value for section, value in document.items() if value is not None}
    config = _with_absolute_paths(Config.parse(document, source), folder)
    config = _with_located_extensions(config, str(folder))
    for name, model in config.models.items():
        if Path(os.path.realpath(model.path)).is_relative_to(os.path.realpath(config.store)):
            raise NightfuseError(
                f"{source}: models.{name}.path lies inside the store. Give the store a folder of its own."
            )
    connections.register(config.table_connections)  # This looks nothing up, so it is safe while a DAG is parsed.
    return config


def _with_absolute_paths(config: Config, folder: Path) -> Config:
    models = {}
    for name, model in config.models.items():
        path = absolute_location(model.path, folder)
        full_marker = absolute_location(model.full_marker, folder) if model.full_marker else None
        encoder = _with_model_folder(model.encoder, folder)
        models[name] = model.model_copy(update={"path": path, "full_marker": full_marker, "encoder": encoder})
    evaluation = config.evaluation
    if evaluation:
        evaluation = evaluation.model_copy(update={"qrels": absolute_location(evaluation.qrels, folder)})
    return config.model_copy(
        update={
            "store": absolute_location(config.store, folder),
            "models": models,
            "texts": config.texts.with_paths(lambda path: absolute_location(path, folder)),
            "evaluation": evaluation,
            "rerank": _with_model_folder(config.rerank, folder),
        }
    )


def _with_located_extensions(config: Config, folder: str) -> Config:
    """Tell each of the user's checks, rerankers and sinks the config's folder, which allows it to be imported."""
    sections = {}
    for name in ("audit", "sinks", "rerank"):
        sections[name] = locate_extensions(getattr(config, name), lambda _: folder)
    return config.model_copy(update=sections)


def _with_model_folder(settings: ModelEndpoint | None, folder: Path) -> ModelEndpoint | None:
    """Make a local model's name an absolute path if it names a folder. Otherwise it is a name on Hugging Face."""
    if settings is None or settings.endpoint or not settings.model or settings.model == "bm25":
        return settings
    model_folder = absolute_location(settings.model, folder)
    if not os.path.isdir(model_folder):
        return settings
    return settings.model_copy(update={"model": model_folder})


def absolute_location(location: str | os.PathLike[str], base: Path = Path()) -> str:
    """Return a local path as an absolute one, starting from `base`, or an address in an object store as it is.

    Raises:
        NightfuseError: The location is an address that nightfuse does not support.
    """
    if not isinstance(location, str | os.PathLike):
        raise NightfuseError(f"A path must be a string or a Path, not {type(location).__name__}.")
    text = os.fspath(location)
    try:
        text = validate_location(text) or text  # Nothing is left of "/" without its trailing slash.
    except ValueError as error:
        raise NightfuseError(f"{error}.") from None
    if text.startswith(CLOUD_PREFIXES):
        return text
    return os.path.abspath(base / os.path.expanduser(text))


def parse_night(night: str | date) -> date:
    """Return the night that a user has given as a date or as `YYYY-MM-DD`.

    Raises:
        NightfuseError: The value is not such a date.
    """
    # pandas stands for a date by its midnight. With any other time, the night would depend on the time zone.
    text = str(night).strip().removesuffix(" 00:00:00")
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise NightfuseError(
            f"{text!r} is not a night. Write it as YYYY-MM-DD, such as 2026-12-30, without a time of day."
        ) from None


def create_work_folder(project_folder: Path) -> Path:
    """Create and return the work folder beside a config. Only its owner may read it, and it keeps itself out of git."""
    folder = project_folder / WORK_FOLDER
    folder.mkdir(mode=0o700, exist_ok=True)
    (folder / ".gitignore").write_text("*\n")
    return folder


def new_spark_log_path(project_folder: Path) -> Path:
    """Return the path for the log of a Spark session that starts now. Nothing is created."""
    return project_folder / WORK_FOLDER / "logs" / f"spark-{datetime.now(UTC):%Y%m%d-%H%M%S}.log"
