"""Find `nightfuse.yaml`, and load it with every path made absolute."""

import os
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any

import yaml

from nightfuse.config.models import Remote
from nightfuse.config.project import CLOUDS, Config, Texts, supported
from nightfuse.errors import NightfuseError

CONFIG_VARIABLE = "NIGHTFUSE_CONFIG"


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


def find(given: Path | str | None = None) -> Path:
    path = Path(given or os.environ.get(CONFIG_VARIABLE) or "nightfuse.yaml").absolute()
    if not path.is_file():
        raise NightfuseError(
            f"There is no config at {path}. Write one with `nightfuse init`, or name one with -c or {CONFIG_VARIABLE}."
        )
    return path


def work_folder(given: Path | None = None) -> Path:
    """Beside the config: where logs and the local Airflow are kept. It keeps itself out of git."""
    folder = find(given).parent / ".nightfuse"
    folder.mkdir(mode=0o700, exist_ok=True)
    (folder / ".gitignore").write_text("*\n")
    return folder


def spark_log(given: Path | None = None) -> Path:
    return work_folder(given) / "logs" / f"spark-{datetime.now(UTC):%Y%m%d-%H%M%S}.log"


def load(given: Path | str | None = None) -> Config:
    """The checked config, with every path made absolute."""
    path = find(given)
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
    if isinstance(document, dict):
        document = {section: value for section, value in document.items() if value is not None}
    config = Config.checked(document, str(path))
    store = absolute(config.store, path.parent)
    models = {}
    for name, model in config.models.items():
        location = absolute(model.path, path.parent)
        if Path(os.path.realpath(location)).is_relative_to(os.path.realpath(store)):
            raise NightfuseError(
                f"{path}: models.{name}.path lies inside the store. Give the store a folder of its own."
            )
        models[name] = model.model_copy(update={"path": location, "encoder": _from_folder(model.encoder, path.parent)})
    judging = config.evaluation
    resolved = {
        "store": store,
        "models": models,
        "texts": Texts(**{name: absolute(location, path.parent) for name, location in config.texts if location}),
        "evaluation": judging and judging.model_copy(update={"qrels": absolute(judging.qrels, path.parent)}),
        "rerank": _from_folder(config.rerank, path.parent),
    }
    return config.model_copy(update=resolved)


def _from_folder(settings: Remote | None, base: Path) -> Remote | None:
    """A local model's name is a folder if there is one of that name, and otherwise a name on Hugging Face."""
    if settings and settings.model and settings.model != "bm25" and not settings.endpoint:
        folder = absolute(settings.model, base)
        return settings.model_copy(update={"model": folder}) if os.path.isdir(folder) else settings
    return settings


def absolute(location: str | Path, base: Path = Path()) -> str:
    try:
        text = supported(str(location)) or str(location)
    except ValueError as error:
        raise NightfuseError(f"{error}.") from None
    return text if text.startswith(CLOUDS) else os.path.abspath(base / os.path.expanduser(text))


def parse_night(text: str | date) -> date:
    try:
        return date.fromisoformat(str(text).strip())
    except ValueError:
        raise NightfuseError(f"{text!r} is not a night. Write it as YYYY-MM-DD, such as 2026-12-30.") from None
