"""From a model's files to its ranked lists. Every entry point reads through here.

listing -> formats -> tabular -> clean -> partial_lists -> scatter -> (an engine's shuffle) -> merge,
with `evidence` deciding before the merge what only the whole dump can show.
"""

# Part of the id of compacted lists. Raise it when the same files and settings would give other lists.
READER_VERSION = 3
