"""The one kernel that every entry point calls: Arrow in, Arrow out, no Spark and no I/O."""

# Part of every release's id. Raise it when the same lists and settings would give other rows.
KERNEL_VERSION = 1
