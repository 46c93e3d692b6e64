"""The fusion kernel, which combines several models' ranked lists into one ranking for each query.

Every entry point fuses through `kernel.fuse`, so they all give the same results. It takes and returns Arrow data, and
uses neither Spark nor files. It has three steps:

1. `candidates` finds the hits of different models that are the same document for the same query.
2. One of the `methods`, such as RRF, scores each of these candidates. `method_types` defines a method's interface.
3. `top_hits` sorts each query's candidates and keeps the best.

`chunks` adds the steps that are needed when the hits are chunks of larger documents.
"""

# This number is part of every release's id. Raise it when the same lists and settings would give different rows.
KERNEL_VERSION = 1
