"""Keep blocked documents out of everything that nightfuse stores, serves and copies.

A *block* is an order to leave a document out of every ranking, as for a takedown request. It takes effect in two ways.
Whoever reads a release gets it without the blocked documents as soon as the block is committed. The table's rows are
then written again, for engines that read the Delta table directly.

- `block_list` is the stored list of blocks, and builds a `block_filter`, which recognises the blocked ids.
- `spelling` says which ids are only different spellings of one id, and `lookalikes` which id a user may have meant.
- `reading` gives rankings and texts without blocked documents. Sinks, such as PostgreSQL, get nothing but the
  `nightfuse.extensions.FilteredRelease` that it builds.
- `watcher` keeps the block list of a long-lived reader up to date.
- `stored_filter` gives the block list to the tasks of a fusion.
- `rewriting` writes a release's files again, without blocked documents and with unblocked ones.
- `publishing` has that done before a release is committed. Everything that adds rows commits through it.
- `enforcement` blocks and unblocks documents, `nights` brings the table into line, and `result` says what they did.
- `checks` looks for blocked documents in the table, for `verify` and `status`.

This file imports nothing, because `block_list` and `block_filter` are imported by the store, while the other modules
import the store.
"""
