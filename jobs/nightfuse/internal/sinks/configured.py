"""List the config's sinks, so that `syncing` can treat built-in sinks and the user's own alike."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from importlib import import_module

from nightfuse.internal.config.base import Settings
from nightfuse.internal.config.extensions import Extension
from nightfuse.internal.config.schema import Config
from nightfuse.internal.sinks.custom import UserSink
from nightfuse.internal.sinks.protocol import Sink
from nightfuse.internal.store.records import digest


@dataclass(frozen=True)
class ConfiguredSink:
    """A sink that has not been opened yet, and whose driver has not been imported.

    Attributes:
        name: The kind of a built-in sink, such as "postgres", or the name of a user's sink.
        open: Opens the sink, for use in a `with` statement.
        state_suffix: The end of the sink's state. The sink counts as behind whenever this changes.
    """

    name: str
    open: Callable[[], AbstractContextManager[Sink]]
    state_suffix: str = ""


def list_sinks(config: Config) -> list[ConfiguredSink]:
    """Return the sinks that the config names, the built-in ones first."""
    sinks = []
    for name, settings in config.sinks.configured.items():
        if isinstance(settings, Extension):
            suffix = f"-{digest([settings.use, settings.options])}"
            sinks.append(ConfiguredSink(name, partial(_open_user_sink, settings), suffix))
        else:
            sinks.append(ConfiguredSink(name, partial(_open_built_in_sink, name, settings, f"{config.prefix}_fused")))
    return sinks


def _open_user_sink(extension: Extension) -> AbstractContextManager[Sink]:
    return nullcontext(UserSink(extension))


def _open_built_in_sink(kind: str, settings: Settings, copy_name: str) -> AbstractContextManager[Sink]:
    return import_module(f"nightfuse.internal.sinks.{kind}").opened(settings, copy_name)
