"""The checks that a release must pass before it is published. None of them needs relevance judgements.

If a check fails, the release is held and the last good one stays live. There are two kinds of check:

- A *model check* looks at one model's lists. It runs before the fusion, so that an optional model that fails can be
  left out. `profiles` measures the models on a sample of the queries, `check_input` defines what such a check
  receives, and `model_checks` runs these checks and decides which models to leave out.
- A *night check* looks at the fused release as a whole. The `audit` stage runs these, and holds the release if a check
  of either kind has failed.

Users add their own night checks through `nightfuse.extensions.Check`, and `custom_checks` runs those.

Each built-in check is a module in `checks`. To add one:

1. Write a module in `checks` with a generator function `check`. It yields a `CheckResult` for each comparison that it
   makes, whether that passes or fails, and yields nothing if it does not apply. The example below is a model check.
   A night check is `check(draft: Draft, limits: Audit, snapshot: Snapshot)`, which receives the unpublished release,
   the `audit` settings and the current state of the Delta table of rankings. It yields
   `CheckResult(name=..., passed=..., finding=...)`.
2. Import the module in `checks/__init__.py`, and add the function to `MODEL_CHECKS` or `NIGHT_CHECKS` there.
3. If users may need to relax the check, add a field with a default to `ModelAudit` (for a model check) or `Audit` (for
   a night check) in `config/audit.py`. The check finds it in `limits`.
4. Add a row to the tables in docs/reference/audit.md, and a test to tests/audit/.

A model check receives figures, and not the hits themselves. To examine hits, measure them on the sample in
`profiles.build_profiles`, and add a field to `store.manifest.ModelProfile`. Give the field the default None, so that
earlier manifests still load.

A result's name is stored in manifests, so it must not change once released. Its finding is read by the person on call.
Write whole sentences that give the figures, and start with the model's name if there is one.

Example:
    This model check fails a model that has less than half as many hits as on its previous night.

    >>> from collections.abc import Iterator
    >>> from nightfuse.internal.audit.check_input import ModelCheckInput
    >>> from nightfuse.internal.store.manifest import CheckResult
    >>> def check(model: ModelCheckInput) -> Iterator[CheckResult]:
    ...     baseline = model.previous_night
    ...     if baseline is None:
    ...         return
    ...     hits = model.lists.summary.rows_kept
    ...     earlier_hits = baseline.lists.summary.rows_kept
    ...     yield model.build_result(
    ...         "hit_count",
    ...         passed=hits >= earlier_hits / 2,
    ...         finding=f"{model.name} has {hits:,} hits, and had {earlier_hits:,} {baseline.when}.",
    ...         advice="Check that the producer finished.",
    ...     )

    If the limit were a setting such as `model.limits.min_hit_ratio`, the check would also pass
    `setting="min_hit_ratio"`, so that a failure names it.
"""
