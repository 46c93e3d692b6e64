"""Rank fusion for the nightly dumps of several retrievers.

There are two main objects. A `Project` publishes nights and looks after the store. A `Reader`, which `open` returns,
answers a service's questions. The functions `fuse`, `evaluate` and `tune` work on lists, files or DataFrames,
and need no store.

The modules directly in this folder are the public API:

| Module | Holds |
|---|---|
| `project` | `Project` |
| `night_run` | `NightRun`, with which a scheduler runs a night one stage at a time |
| `reader` | `open` and `Reader` |
| `rankings` | `fuse` |
| `quality` | `evaluate` and `tune` |
| `results` | The types that all of these return |
| `errors` | The errors that they raise |
| `extensions` | The protocols for your own audit check, reranker or sink |
| `spark`, `langchain` | `fuse` for Spark jobs, and a LangChain retriever |

The package `cli` is the command line. Everything under `internal` may change in any release.
"""

import logging
from importlib import import_module
from typing import TYPE_CHECKING

from nightfuse.errors import HeldError, NightfuseError, UnknownQueryError
from nightfuse.version import __version__

if TYPE_CHECKING:
    from nightfuse import spark as spark
    from nightfuse.internal.serving.hit import Hit
    from nightfuse.project import Project
    from nightfuse.quality import evaluate, tune
    from nightfuse.rankings import fuse
    from nightfuse.reader import Reader, open

__all__ = [
    "HeldError",
    "Hit",
    "NightfuseError",
    "Project",
    "Reader",
    "UnknownQueryError",
    "__version__",
    "evaluate",
    "fuse",
    "open",
    "tune",
]

# The library prints nothing. Its log appears only if the application configures logging.
logging.getLogger("nightfuse").addHandler(logging.NullHandler())

_MODULE_BY_NAME = {
    "Hit": "nightfuse.internal.serving.hit",
    "Project": "nightfuse.project",
    "Reader": "nightfuse.reader",
    "evaluate": "nightfuse.quality",
    "fuse": "nightfuse.rankings",
    "open": "nightfuse.reader",
    "tune": "nightfuse.quality",
}


def __getattr__(name: str) -> object:
    """Import a public name when it is first used, so that Airflow parses the DAG without loading Arrow or Delta."""
    if name in ("spark", "results", "extensions"):
        return import_module(f"nightfuse.{name}")
    if name in _MODULE_BY_NAME:
        return getattr(import_module(_MODULE_BY_NAME[name]), name)
    raise AttributeError(f"module 'nightfuse' has no attribute {name!r}")
