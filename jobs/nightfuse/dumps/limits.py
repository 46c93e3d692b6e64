"""Input past these limits is refused, not ground through."""

HITS_PER_LIST = 1_000_000
LIST_BYTES = 128 << 20
ID_BYTES = 4096
LINE_BYTES = 64 << 20
VALUES_PER_LINE = 5_000_000
WHOLE_JSON_BYTES = 1 << 30
DEPTH = 12
