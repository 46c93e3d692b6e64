"""The checks that a release must pass before it is published. None of them needs relevance judgements.

If a check fails, the release is held and the last good one stays live. The audit works in three steps:

1. Before the fusion, `evidence` gathers what the checks need. `sampling` reads a sample of tonight's lists, `baseline`
   finds the releases that show what is usual, and `comparison` puts tonight's lists beside earlier ones.
   `model_checks` then runs the *model checks*, which each look at one model, and leaves out any optional model that
   fails. They use the figures that `profiles` measures on the sample. `fresh_lists` has some of them repeated on
   the lists that an incremental dump has delivered.
2. After the fusion, `shared_faults` looks for faults that all models share. It needs the texts that the fusion has just
   stored, by which `document_identity` recognizes documents whose ids have changed.
   `repeated_texts` counts the texts that are mere placeholders.
3. The `audit` stage runs the *night checks* on the fused release, and holds it if any check has failed.

`decay` holds nothing. It warns about a model that gets worse too slowly for any check to fail.

Users add their own night checks through `nightfuse.extensions.Check`, and `custom_checks` runs those.

Each built-in check is a module in `checks`. To add one:

1. Write a module in `checks` with a generator function `check`. It yields a `CheckResult` for each comparison that it
   makes, whether that passes or fails, and yields nothing if it does not apply. The example below is a model check.
   A night check receives a `NightCheckInput` instead, and uses `check_input.build_result`.
2. Import the module in `checks/__init__.py`, and add the function to `MODEL_CHECKS` or `NIGHT_CHECKS` there.
3. If users may need to relax the check, add a field with a default to `ModelAudit` (for a model check) or `Audit` (for
   a night check) in `config/audit.py`. The check finds it in `limits`.
4. Add a row to the tables in docs/reference/audit.md, and a test to tests/audit/.

A model check receives figures, and not the hits themselves. To examine hits, measure them on the sample in
`profiles.build_profiles`, and add a field to `store.manifest.ModelProfile`. Give the field the default None, so that
earlier manifests still load.

A result's name is stored in manifests, so it must not change once released. Its finding is read by the person on call.
Give the figures in one sentence, which starts with the model's name if there is one.

Example:
    This model check fails a model that has less than half as many hits as usual.

    >>> from collections.abc import Iterator
    >>> from nightfuse.internal.audit.check_input import ModelCheckInput
    >>> from nightfuse.internal.store.manifest import CheckResult
    >>> def check(model: ModelCheckInput) -> Iterator[CheckResult]:
    ...     usual = model.find_usual(lambda earlier: earlier.lists.summary.rows_kept)
    ...     if usual is None:
    ...         return
    ...     hits = model.lists.summary.rows_kept
    ...     yield model.build_result(
    ...         "hit_count",
    ...         passed=hits >= usual.value / 2,
    ...         finding=f"{model.name} has {hits:,} hits, compared with {usual.value:,.0f} {usual.when}.",
    ...         advice="Check that the producer finished.",
    ...     )

    If the limit were a setting such as `model.limits.min_hit_ratio`, the check would also pass
    `setting="min_hit_ratio"`, so that a failure names it.
"""
