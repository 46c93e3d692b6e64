"""The in-memory forms of a model's ranked lists, and the hashes that are computed from them.

Lists are held in Arrow record batches with one row for each query, in one of two layouts. `packed` lists have list
columns of doc ids, ranks and scores, and are what computations work on. `flat` lists hold the same data as a few byte
strings, which are smaller and faster to shuffle and store.

`buckets` assigns each query to a bucket (a hash partition), and `content_digest` identifies the content of a dump (all
of one model's lists for one night). Both results are stored, so neither hash may ever change.
"""
