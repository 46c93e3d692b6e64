"""Read and write the store: the folder or object-store prefix that holds the Delta table and all that belongs to it.

Two rules keep a store consistent without locks. New data goes into new files, which no reader sees at first. A single
Delta commit then makes all of them visible together. `commits` explains why that survives a kill at any step, and
docs/reference/store.md describes the store for its users.

Files:

- `folder` reads and writes files, and uses `checksums` to detect damage.
- `store` adds the layout. Its class `Store` knows the name of every file.
- `bucket_files`, `table_files` and `model_caches` are the file formats of the models' hits, of the fused rankings, and
  of cached reranker scores and vectors.
- `lookup` reads a few queries from those files without reading a whole night.

Records, which are JSON files:

- `records` has their base class.
- `lists` describes the stored copy of one model's hits, `manifest` a release (one version of a night's rankings), and
  `history` the succession of a night's releases.
- `runs` holds the settings of a run, and `table_name` says which table a store belongs to.

The Delta table:

- `table` reads one version of it, and `commits` makes the next one.
- `transactions` reads the ids of all nights' last commits from its log.
- `other_writers` deals with changes that other engines have made to it.
- `probe` checks in advance that the storage can take a commit.
- `delta` and `delta_options` wrap the delta-rs library.
"""
