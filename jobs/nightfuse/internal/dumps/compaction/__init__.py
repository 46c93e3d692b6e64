"""Bring each query's hits together from all of a dump's files, as one ranked list without duplicates.

A query's hits may be spread over many files of a model's dump, so compaction is a shuffle. This package has the logic
on both sides of the shuffle, and the job in `engine.jobs.compaction` moves the data between them:

1. `size_estimate` samples a dump so that the job can be sized, and `task_planning` divides its files among tasks.
2. Each task reads its files with `partial_lists`, and `packets` splits the result by bucket. A bucket is a group of
   queries, chosen by a hash of the query id.
3. Each bucket's task joins what it receives with `merge`.
4. `summary` reports how the dump was understood and what became of its rows.
"""
