"""Answer questions about rankings: how good they are, which weights suit them, why a hit has its rank, what changed.

Four modules each answer one question. `evaluate` says whether fusion beats the best single model, `tune` learns
weights, `explain` accounts for the ranks of one query, and `diff` compares two releases. `tune` has its optimiser in
`weight_fitting` and its cross-validation's splits in `folds`, and `tune_reranking` learns a reranker's weight.

They build on four others. `query_lists` loads the models' lists for some queries, and fuses them with any settings.
`qrels` reads relevance judgements, `measures` turns rankings and judgements into nDCG and the other measures, and
`significance` decides whether one system is really better than another. For users who have no judgements, `llm_judge`
has a chat model write some.

A *system* is anything whose rankings can be measured: one model, the fusion, or the reranked fusion. Everything here
runs in one process, without Spark.
"""
