"""Reranking, which reorders the best fused hits of each query by reading their texts.

A query's `top_n` fused hits are its *candidates*. A reranker gives a score to each *pair* of the query's question and
a candidate's text. `candidates` builds the pairs and has them scored, and `ordering` turns the scores into a ranking.
`scoring` opens the configured reranker, which is one of the modules in `methods`. Calls to a model are slow or cost
money, so `cache` stores their scores, `budget` enforces `max_requests`, and `concurrent_requests` sends several
requests at a time.

Users add their own reranker through `nightfuse.extensions.Reranker`, which `methods.custom` calls.

Adding a built-in reranker
--------------------------
1. Write a module in `methods` with a function `score`. A higher score means a better match. A reranker that runs in
   this process gets the config's `rerank.model`, or None if it needs no model, and returns a finite number for each
   pair, in order. For example, `methods/brevity.py` could hold:

       def score(model: str | None, pairs: Sequence[tuple[str, str]]) -> list[float]:
           return [-len(text) for question, text in pairs]

   A reranker that calls a server gets an `Endpoint` from `nightfuse.internal.models.endpoint`, which adds the key and
   the model's name to each request and retries it. `concurrent_requests.score_groups` does the rest, given a function
   that scores the texts of one request. That function raises `TransientError` if it cannot use the response:

       def score(endpoint: Endpoint, pairs: Sequence[Pair], save_scores: SaveScores) -> list[ScoreOrFailure]:
           def request_scores(question: str, texts: list[str]) -> list[float | None]:
               response = endpoint.post("/similarity", {"a": question, "b": texts[0]})
               if "similarity" not in response:
                   raise TransientError("the reply has no similarity")
               return [response["similarity"]]

           return concurrent_requests.score_groups(endpoint, request_scores, [[pair] for pair in pairs], save_scores)

   `Pair`, `SaveScores` and `ScoreOrFailure` come from `scoring`. The module is imported only when it is used, so it may
   import heavy libraries. Put the import of an optional dependency under `nightfuse.errors.needs_extra`.

2. Add a line to `RERANKERS` in `methods/__init__.py`. Its key is the name that users give as `rerank.method`, and its
   value starts with the module's name. For the two examples, the lines would be:

       "brevity": RerankerTraits("brevity", needs_model=False),
       "similarity": RerankerTraits("similarity", one_request_per="pair"),

   `one_request_per` is what marks a reranker as remote. It is `"query"` if a request holds all the pairs of a query,
   as in `methods/api.py`. Raise `version` whenever a later change gives other scores.

3. Add a test to `tests/rerank/test_methods.py`, and a row to the table of methods in `docs/reference/rag.md`.

The config's validation, the cache, the cap on requests, `nightfuse ask` and `nightfuse doctor` need no change.
"""
