"""From a model's files to its ranked lists. Every entry point reads through here.

listing -> formats -> clean -> partials -> scatter -> (a shuffle, by Spark or in `local`) -> merge, with `evidence`
deciding between scatter and merge what only the whole dump can show.
"""

# FileSlice of the id of compacted lists. Raise it when the same files and settings would give other lists.
READER_VERSION = 1
