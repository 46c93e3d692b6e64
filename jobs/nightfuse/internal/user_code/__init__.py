"""Import and call a user's own check, reranker or sink, and turn its failures into a `NightfuseError`.

The text of a foreign exception can hold a secret, such as a database's address, and our messages reach manifests and
alerts. A message therefore gives only the exception's type and the line that raised it.

Only a class that the config names is imported. `local_modules` finds the modules that lie beside the config.
"""

import inspect
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from nightfuse.errors import NightfuseError
from nightfuse.internal.config.extensions import Extension
from nightfuse.internal.user_code import local_modules

E = TypeVar("E", bound=Extension)


def create_instance(extension: Extension, protocol: type) -> Any:
    """Import a user's class, and create an instance with its options.

    Args:
        extension: The class's import path and its options.
        protocol: The protocol from `nightfuse.extensions` whose methods the instance must have.

    Raises:
        NightfuseError: The class cannot be imported, does not accept the options, fails, or lacks a method.
    """
    user_class = _import_class(extension)
    with reporting_failures(extension):
        for method in sorted(getattr(protocol, "__abstractmethods__", ())):
            implementation = getattr(user_class, method, None)
            if not callable(implementation) or implementation is getattr(protocol, method):
                raise NightfuseError(
                    f"{extension.use} has no method `{method}`. See `nightfuse.extensions.{protocol.__name__}`."
                )
        return user_class(**_convert_options(extension, user_class))


def pack(extension: E) -> E:
    """Return a copy of an extension that carries its files from beside the config, for use on another machine."""
    folder = _require_folder(extension)
    with reporting_failures(extension):
        return extension.located_in(folder, local_modules.read_sources(folder, extension.use.partition(":")[0]))


@contextmanager
def unpacked(extension: E) -> Iterator[E]:
    """Yield an extension that can be imported on this machine. One that `pack` has not made is yielded as it is."""
    if extension.sources is None:
        yield extension
        return
    with local_modules.temporary_folder_with(extension.sources) as folder:
        yield extension.located_in(folder)


@contextmanager
def reporting_failures(extension: Extension) -> Iterator[None]:
    """Replace a foreign exception inside the block with a `NightfuseError` that leaves out the exception's text.

    A `NightfuseError` passes unchanged. It comes either from reading the release, or from a user who wants it shown.
    """
    try:
        yield
    except NightfuseError:
        raise
    except ModuleNotFoundError as error:
        raise NightfuseError(
            f"{extension.use} cannot be imported, because there is no module {error.name!r}. Install it where "
            "nightfuse runs, or put it beside the config."
        ) from None
    # A call of `sys.exit(0)` in the user's code must not end a run as if it had succeeded.
    except (Exception, SystemExit) as error:
        raise NightfuseError(
            f"{extension.use} raised {type(error).__name__}{_describe_place(extension, error)}. The exception's text "
            "is left out, because it may hold a secret. To see it, catch and log it in your code."
        ) from None


def _require_folder(extension: Extension) -> str:
    if extension.folder is None:
        raise NightfuseError(
            f"{extension.use} was not imported, because the run's saved settings name it but the config does not, or "
            "gives it other options or another version. If the config was edited during the run, start a new run. "
            "Otherwise, find out who has changed the run's record in the store."
        )
    return extension.folder


def _import_class(extension: Extension) -> type:
    folder = _require_folder(extension)
    module_name, _, class_name = extension.use.partition(":")
    with reporting_failures(extension):
        user_class = getattr(local_modules.import_from(folder, module_name), class_name, None)
    if not isinstance(user_class, type):
        raise NightfuseError(f"{extension.use} cannot be imported, because {module_name} has no class {class_name}.")
    return user_class


def _convert_options(extension: Extension, user_class: type) -> dict[str, Any]:
    """Convert each option to its parameter's annotated type, since the config file gives every value as text."""
    signature = inspect.signature(user_class)
    try:
        signature.bind(**extension.options)
    except TypeError as error:  # This message names the parameter, and never its value.
        raise NightfuseError(f"{extension.use} cannot be created with these `options`: {error}.") from None

    # A dump is a deep copy, so the user's code cannot change the settings that a release's id is computed from.
    options = extension.model_dump()["options"]
    if not options:
        return {}
    for name, parameter in inspect.signature(user_class, eval_str=True).parameters.items():
        if name not in options or parameter.annotation is parameter.empty:
            continue
        try:
            options[name] = TypeAdapter(parameter.annotation).validate_python(options[name])
        except ValidationError:
            expected_type = inspect.formatannotation(parameter.annotation)
            raise NightfuseError(f"{extension.use} needs a value of type {expected_type} for `{name}`.") from None
    return options


def _describe_place(extension: Extension, error: BaseException) -> str:
    """Return a phrase that names the last line of the user's package in the traceback, or "" if there is none."""
    if isinstance(error, SyntaxError) and error.filename:
        return f" at {error.filename}, line {error.lineno}"
    package = extension.use.partition(":")[0].partition(".")[0]
    place = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        if frame.f_globals.get("__name__", "").partition(".")[0] == package:
            place = f" at {frame.f_code.co_filename}, line {line}"
    return place
