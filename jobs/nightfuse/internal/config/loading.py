"""Find `nightfuse.yaml`, and load it with every path made absolute."""

import os
from collections.abc import Mapping
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any

import yaml

from nightfuse.errors import NightfuseError
from nightfuse.internal.config.endpoints import ModelEndpoint
from nightfuse.internal.config.schema import CLOUDS, Config, TextPaths, validate_location

CONFIG_VARIABLE = "NIGHTFUSE_CONFIG"
WORK_FOLDER = ".nightfuse"


class _Loader(yaml.BaseLoader):
    """Leaves every value as typed, for pydantic to convert: YAML's own typing would turn `042` into 34."""

    def construct_scalar(self, node: Any) -> Any:
        return None if not node.style and node.value in ("", "~", "null", "Null", "NULL") else node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        written: dict[Any, Any] = {}
        merged: dict[Any, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value in written:
                problem = f"{key.value!r} is given twice" if isinstance(key.value, str) else "a key must be a name"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            if key.value == "<<" and isinstance(value, yaml.MappingNode):
                merged |= self.construct_mapping(value)
            else:
                written[key.value] = self.construct_object(value, deep=True)
        return merged | written


def find_config(given: str | os.PathLike[str] | None = None) -> Path:
    path = Path(given or os.environ.get(CONFIG_VARIABLE) or "nightfuse.yaml").absolute()
    if not path.is_file():
        raise NightfuseError(
            f"There is no config at {path}. Write one with `nightfuse init`, or name one with -c or {CONFIG_VARIABLE}."
        )
    return path


def create_work_folder(project_folder: Path) -> Path:
    """Create and return the folder for logs and the local Airflow. It keeps itself out of git."""
    folder = project_folder / WORK_FOLDER
    folder.mkdir(mode=0o700, exist_ok=True)
    (folder / ".gitignore").write_text("*\n")
    return folder


def new_spark_log_path(project_folder: Path) -> Path:
    """Return the path for the log of a Spark that starts now. Nothing is created."""
    return project_folder / WORK_FOLDER / "logs" / f"spark-{datetime.now(UTC):%Y%m%d-%H%M%S}.log"


def load_config(given: str | os.PathLike[str] | None = None) -> Config:
    """The checked config, with every path made absolute."""
    path = find_config(given)
    try:
        document = yaml.load(path.read_bytes(), _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        advice = 'Check the indentation, and put quotes around a path, as in "dumps/{night}".'
        raise NightfuseError(f"{path}, line {line}: {error.problem}. {advice}") from None
    except RecursionError:
        raise NightfuseError(f"{path} is nested too deeply to be a config.") from None
    except yaml.YAMLError:
        raise NightfuseError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    return parse_config(document, path.parent, str(path))


def parse_config(document: Any, folder: Path, source: str) -> Config:
    """Validate a config's settings, and make every path in them absolute.

    Args:
        document: The settings, as nested mappings.
        folder: The folder that relative paths start from.
        source: What error messages call the config.

    Returns:
        The config.
    """
    document = _to_plain_values(document)
    if isinstance(document, dict):
        document = {section: value for section, value in document.items() if value is not None}
    config = Config.parse(document, source)
    store = absolute_location(config.store, folder)
    models = {}
    for name, model in config.models.items():
        location = absolute_location(model.path, folder)
        if Path(os.path.realpath(location)).is_relative_to(os.path.realpath(store)):
            raise NightfuseError(
                f"{source}: models.{name}.path lies inside the store. Give the store a folder of its own."
            )
        models[name] = model.model_copy(update={"path": location, "encoder": _from_folder(model.encoder, folder)})
    judging = config.evaluation
    resolved = {
        "store": store,
        "models": models,
        "texts": TextPaths(
            **{name: absolute_location(location, folder) for name, location in config.texts if location}
        ),
        "evaluation": judging and judging.model_copy(update={"qrels": absolute_location(judging.qrels, folder)}),
        "rerank": _from_folder(config.rerank, folder),
    }
    return config.model_copy(update=resolved)


def _to_plain_values(value: Any) -> Any:
    """Turn the mappings and paths that a Python caller may use into the dicts and strings that YAML gives."""
    if isinstance(value, Mapping):
        return {key: _to_plain_values(inner) for key, inner in value.items()}
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _from_folder(settings: ModelEndpoint | None, base: Path) -> ModelEndpoint | None:
    """A local model's name is a folder if there is one of that name, and otherwise a name on Hugging Face."""
    if settings and settings.model and settings.model != "bm25" and not settings.endpoint:
        folder = absolute_location(settings.model, base)
        return settings.model_copy(update={"model": folder}) if os.path.isdir(folder) else settings
    return settings


def absolute_location(location: str | os.PathLike[str], base: Path = Path()) -> str:
    try:
        text = validate_location(os.fspath(location)) or os.fspath(location)
    except ValueError as error:
        raise NightfuseError(f"{error}.") from None
    return text if text.startswith(CLOUDS) else os.path.abspath(base / os.path.expanduser(text))


def parse_night(text: str | date) -> date:
    try:
        return date.fromisoformat(str(text).strip())
    except ValueError:
        raise NightfuseError(f"{text!r} is not a night. Write it as YYYY-MM-DD, such as 2026-12-30.") from None
