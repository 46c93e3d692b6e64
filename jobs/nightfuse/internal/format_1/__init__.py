"""Everything that is needed only for stores that version 0.1.0 wrote, which are said to be in format 1.

All of such a store has to stay readable, and it can hold files of both formats once a later version has run on it.
Format 1 differs in that its files have no checksums, its compacted lists (the stored copy of each model's hits) have
another layout, its release ids follow from the dumps' files instead of their content, and its histories record no
rollback exclusions (bans on publishing again what was rolled back).

- `decoding` validates and converts its files. The store calls it while reading, so nothing else sees the old layout.
- `upgrading` adds the checksums, for a run that reuses old lists and for `verify --repair`.
- `releases` computes the old ids, and works out the rollback exclusions.
- `cross_check` finds damage without checksums, by comparing a release's rows with its lists.

Most functions accept both formats, so that their callers need not tell them apart. This file imports nothing, because
the store imports `decoding`, while the other modules import the store.
"""
