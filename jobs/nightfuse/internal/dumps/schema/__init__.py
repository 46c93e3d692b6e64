"""Work out what a dump's columns mean, and flatten its batches to one row for each hit.

The programs that write dumps (files of hits) name and nest their columns in many ways. This package finds the column
for each *role*, which for hits means `query_id`, `doc_id`, `rank` and `score`. It does the same for judgements, where
`score` is the grade, and for texts, whose roles are `doc_id`, `text` and `title`. `ReadOptions.content_kind` says which
of the three is being read.

A format's reader calls `row_extraction`, which uses the other modules in this order:

- `nested_columns` lists the columns of a schema, including those inside structs, lists and maps.
- `column_candidates` finds the columns that could have each role, using the vocabulary in `name_rules`.
- `value_heuristics` tests a doubtful guess against the first rows.
- `column_roles` settles on one column for each role, or refuses the file.
- `raw_rows` defines the result, whose values still have the types that the file gave them.

The code that receives those rows uses `conversion` to turn the values into ids and numbers.
"""
