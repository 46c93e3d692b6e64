"""Rank fusion for nightly retrieval dumps: `open` reads the table; `fuse`, `evaluate` and `tune` work on lists."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nightfuse.errors import NightfuseError, UnknownQueryError
from nightfuse.version import __version__

if TYPE_CHECKING:
    from nightfuse.quality import evaluate, tune
    from nightfuse.serving.hit import Hit
    from nightfuse.serving.live import fuse
    from nightfuse.serving.reader import open

__all__ = ["Hit", "NightfuseError", "UnknownQueryError", "__version__", "evaluate", "fuse", "open", "tune"]

_HOMES = {
    "Hit": "serving.hit",
    "fuse": "serving.live",
    "open": "serving.reader",
    "evaluate": "quality",
    "tune": "quality",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that parsing the DAG loads neither Arrow nor Delta.
    if name == "spark":
        return import_module("nightfuse.spark")
    if name in _HOMES:
        return getattr(import_module(f"nightfuse.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'nightfuse' has no attribute {name!r}")
