"""Input past these limits is refused, not ground through."""

HITS_PER_LIST = 1_000_000
ID_BYTES = 4096
LINE_BYTES = 64 << 20
WHOLE_JSON_BYTES = 1 << 30
