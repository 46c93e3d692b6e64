"""Check the rows of a model's dump (its files of hits for one night), and decide how its hits are to be ranked.

Some problems show in a single row, such as an empty id. `row_checks` finds those, one batch at a time. Other questions
can be answered only from all rows, such as whether the ranks count from 0, or whether the scores are distances. No task
sees all rows, so `row_checks` also adds counts to a `DumpEvidence`. The evidence of all tasks is merged, and `evidence`
then decides on the order or refuses the dump.

Three modules hold the rules for particular mistakes. `score_direction` detects scores that run the wrong way,
`stale_ranks` detects ranks that do not fit their scores, and `list_labels` detects several models' lists in one dump.
"""
