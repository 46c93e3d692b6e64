"""The settings that name a user's own check, reranker or sink.

Airflow parses the config often, so only the syntax is validated here. `internal.user_code` imports the class.
"""

import json
import re
from collections.abc import Callable
from hashlib import sha256
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, JsonValue, PrivateAttr

from nightfuse.internal.config.base import Settings


def _validate_import_path(path: str) -> str:
    module, _, name = path.partition(":")
    if not all(part.isidentifier() for part in [*module.split("."), name]):
        raise ValueError("an import path is written package.module:ClassName")
    return path


def _validate_extension_name(name: str) -> str:
    # A sink's name becomes the name of a file in the store.
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,49}", name):
        raise ValueError("a name is up to 50 small letters, digits, _ and -, and starts with a letter")
    return name


ExtensionName = Annotated[str, AfterValidator(_validate_extension_name)]


class Extension(Settings):
    """A class of your own, and the options that it is created with."""

    use: Annotated[str, AfterValidator(_validate_import_path)]
    """The class's import path, in the form `package.module:ClassName`."""
    # The options stay out of `repr`, and thereby out of logs, in case someone has put a secret there.
    options: dict[str, JsonValue] = Field(default={}, repr=False)
    """Keyword arguments for the class, which are converted to the types that its parameters are annotated with. Keep
    secrets in environment variables, and not here."""

    # These two are not settings, so they are never saved, and a record in the store cannot supply them.
    _folder: str | None = PrivateAttr(default=None)
    _sources: dict[str, bytes] | None = PrivateAttr(default=None)

    @property
    def folder(self) -> str | None:
        """The folder of the config that names the class. It is None, and nothing is imported, if no config does."""
        return self._folder

    @property
    def sources(self) -> dict[str, bytes] | None:
        """The Python files that stand in for `folder` on another machine, by their relative paths."""
        return self._sources

    @property
    def fingerprint(self) -> str:
        """A digest of the settings, by which a run's saved copy is recognized as what the config names."""
        return sha256(json.dumps(self.model_dump(), sort_keys=True).encode()).hexdigest()

    def located_in(self, folder: str | None, sources: dict[str, bytes] | None = None) -> Self:
        """Return a copy with this `folder` and these `sources`."""
        located = self.model_copy()
        located._folder = folder
        located._sources = sources
        return located


class CustomReranker(Extension):
    """A reranker of your own, and the options that it is created with."""

    version: str = "1"
    """Any label for the version of your code and its model. Change it whenever they would give other scores, or else
    the cached scores and the published releases count as up to date."""


def locate_extensions(section: Any, find_folder: Callable[[Extension], str | None]) -> Any:
    """Return a copy of the section `audit`, `sinks` or `rerank`, in which each class under `custom` has its folder."""
    if section is None or not section.custom:
        return section
    if isinstance(section.custom, Extension):
        return section.model_copy(update={"custom": section.custom.located_in(find_folder(section.custom))})
    located = {name: extension.located_in(find_folder(extension)) for name, extension in section.custom.items()}
    return section.model_copy(update={"custom": located})
