"""The heavy work of a run, and the two engines that can execute it.

A run turns one night's dumps (the models' files of hits) into published rankings. It divides the queries into buckets
by a hash of their ids, and an engine processes the buckets as parallel tasks. `protocol` defines the engine's
interface, which `local` implements with threads and the `spark` package implements with Spark. The `jobs` package has
compaction, fusion, reranking and the storing of texts. Each job is written once against the interface, so both engines
give the same result.

Before a job starts, `resources` finds out which cores and memory are available, `sizing` chooses the number of buckets
and the memory to ask for, and `provider` starts an engine of that size. `usage` measures what the job really took.

Two modules do the same work outside a nightly run: `scratch_store` for dumps that are named on the command line or in
a call, and `in_memory_fusion` for lists that are never stored. `dump_paths` lists such named dumps. `warm_up` fills the
caches that make a process start faster, and `process_tree` ends child processes such as Spark's JVM. `packet_file`
holds a shuffle's data on one machine, and `sender_process` is the local engine's helper process.
"""
