"""The size limits of a dump, which is one model's files of hits for one night.

Input that exceeds a limit is refused with a clear message, before it can exhaust a task's memory or time. The limits
are far above what a retriever produces, so reaching one usually means that the dump is being misread. The manual lists
them in docs/reference/dumps.md.
"""

# One task holds a query's whole list in memory to sort it. The limit in bytes counts the list's doc ids.
MAX_HITS_PER_LIST = 1_000_000
MAX_LIST_BYTES = 128 << 20

# A longer query id or doc id is most likely a text that was mistaken for an id.
MAX_ID_BYTES = 4096

# A line of a text file is parsed as a whole. In JSON Lines, each of its values may become a Python object.
MAX_LINE_BYTES = 64 << 20
MAX_VALUES_PER_LINE = 5_000_000

# A file that is one JSON document cannot be streamed. The limit applies to its uncompressed size.
MAX_WHOLE_JSON_BYTES = 1 << 30

# The readers recurse into nested lists and objects, so the depth has to be bounded.
MAX_NESTING_DEPTH = 12
