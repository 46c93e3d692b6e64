"""`fuse`, which fuses lists or DataFrames in memory."""

from nightfuse.internal.serving.live import fuse

__all__ = ["fuse"]
