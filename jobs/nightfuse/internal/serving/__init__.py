"""Answer lookups from a published release, and fuse live lists. Nothing here needs Spark or Java.

This package is behind `nightfuse.Reader`, the HTTP server and the package `search`. Each of them asks a `tracker`
for the release to serve, and the tracker moves on when another is published. The release is a `served_release`, which
turns stored rows into `hit`s and leaves out blocked documents. Its rows come from the store or from a `local_copy` on
this machine, and `unpacked` holds them in a form that is quick to search.

`live` fuses one query's lists in memory, and `frames` does the same for DataFrames of many queries. `reranking` puts
a live query's hits into the order that a reranker's scores give.
"""
