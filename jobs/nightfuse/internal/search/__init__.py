"""Answer any question, from the table if it is there, and otherwise by a live search that ranks as the table does.

`Reader.search`, the HTTP server, the LangChain retriever and `nightfuse ask` all call `searcher.Searcher`.

| Module | Job |
|---|---|
| `request` | The question with its options, and the result. |
| `searcher` | Reads the table, and falls back to `live_search`. |
| `live_search` | Fuses, reranks and filters the retrievers' lists by the `rules` of a release. |
| `retrievers`, `reranker` | Call the user's retrievers and the release's reranker. |
| `calls` | Runs such a call in a thread, and stops waiting for it at the deadline. |
| `filters` | The filter `where`. |
| `misses` | The questions that the server did not find in the table. |
"""
