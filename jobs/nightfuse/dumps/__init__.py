"""From a model's files to its ranked lists. Every entry point reads through here.

listing -> formats -> clean -> pieces -> scatter -> (a shuffle, by Spark or in `local`) -> gather, with `facts`
deciding between scatter and gather what only the whole dump can show.
"""

# Part of the id of compacted lists. Raise it when the same files and settings would give other lists.
READER_VERSION = 1
