"""Find damage in a store, and repair it.

The store detects a damaged file when it reads one, and raises a `DamagedError`. This package goes looking for damage,
and decides what to do about it.

- `verify` checks the whole store and changes nothing.
- `repair` fixes what `verify` has found. It leaves the Delta log to `repair_log`, and histories and manifests to
  `repair_records`.
- `rebuild` makes a release's lists, rows and texts again from whatever is still intact.
- `reuse` checks earlier lists and releases before a run relies on them.
"""
