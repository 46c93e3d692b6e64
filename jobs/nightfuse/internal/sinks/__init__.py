"""Sinks are copies of the live release in other systems, such as PostgreSQL.

The live release is the published rankings of the newest night. `syncing` decides what each sink should hold, and has it
loaded and checked. `protocol` says what a sink has to do. A sink is handed hits, texts and questions from which the
blocked documents are already gone, so it filters nothing.

Users add their own sinks through `nightfuse.extensions.Sink`, which `custom` adapts to `protocol`. `configured` lists
the sinks of both sorts.

To add a built-in kind of sink, such as `redis`:

1. In `config/schema.py`, subclass `Settings` for the sink's options, and add a field `redis` of that type to `Sinks`.
   If an option is a path, make it absolute in `config.loading._with_absolute_paths`.
2. Write the module `redis.py` in this package. Its context manager `opened(settings, name)` yields a subclass of
   `protocol.Sink`. The name, such as "nightfuse_fused", is what the sink should call its copy.
   `nightfuse.extensions.FilteredRelease` lists the columns that the sink receives.

`opened` must turn its driver's errors into `NightfuseError`, because any other error also stops the remaining sinks. It
should create nothing, since `doctor` and `verify` call it too. If it keeps other syncs out, set the sink's `is_locked`.
"""

from nightfuse.internal.sinks.configured import ConfiguredSink, list_sinks
from nightfuse.internal.sinks.syncing import describe_sinks_behind, sync, verify_sinks

__all__ = ["ConfiguredSink", "describe_sinks_behind", "list_sinks", "sync", "verify_sinks"]
