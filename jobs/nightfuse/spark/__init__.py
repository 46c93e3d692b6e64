"""The Spark jobs, their session and their sizing. `nightfuse.spark.fuse` fuses DataFrames."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nightfuse.spark.frames import fuse

__all__ = ["fuse"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the stages that need no JVM do not load PySpark.
    if name == "fuse":
        from nightfuse.spark.frames import fuse

        return fuse
    raise AttributeError(f"module 'nightfuse.spark' has no attribute {name!r}")
