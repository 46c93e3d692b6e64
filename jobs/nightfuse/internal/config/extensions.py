"""The settings that name a user's own check, reranker or sink.

Airflow parses the config often, so only the syntax is validated here. `internal.user_code` imports the class.
"""

import re
from typing import Annotated

from pydantic import AfterValidator, Field, JsonValue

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


class CustomReranker(Extension):
    """A reranker of your own, and the options that it is created with."""

    version: str = "1"
    """Any label for the version of your code and its model. Change it whenever they would give other scores, or else
    the cached scores and the published releases count as up to date."""
