"""`compaction`, `fusion` and `reranking` are written once, against `protocol.Engine`. `local` and `spark` run them."""
