"""The implementation. Nothing here is public, and any of it may change in any release.

Data moves one way, from files to rows, lists, fused rankings and a release. Each package imports only from those below
it in this table, and import-linter checks that.

| Package | Job |
|---|---|
| `pages` | The pages in Airflow's UI, which show what `Project`'s methods return. |
| `doctor` | Tries out a project's surroundings before its first night. |
| `operations` | The work behind `Project`'s methods and the other commands. |
| `rag`, `server` | The commands `retrieve` and `ask`, and the HTTP service. |
| `erasure` | Removing a text from every file. The packages below use its `erasure_list` and `redaction`. |
| `stages` | One module for each task of the DAG. Start here to follow a night. |
| `report` | A release's HTML report, and the layout that the pages share with it. |
| `sinks` | Copies of the live release in other systems. |
| `search` | The answer to any question, from the table or from a live search. |
| `serving` | Lookups in a release, and the fusion of one live query. |
| `analysis` | Evaluation, tuning, explanations and the comparison of releases. |
| `audit` | The checks that can hold a release. |
| `integrity` | Finding and repairing damage in the store. |
| `takedowns` | Everything about blocked documents. |
| `sources` | Where a model's lists for a night come from. |
| `release` | A release's id, its rollback and its removal by vacuum. |
| `engine` | The jobs, and the local and Spark engines that run them. |
| `rerank`, `models`, `texts` | Rerankers, access to language models, and the questions and the corpus. |
| `dumps` | Reading and checking the producers' files. |
| `store` | The layout of the store, its records and the Delta table. |
| `fusion` | The kernel, which fuses lists in memory. |
| `lists` | The layout of ranked lists in memory. |
| `user_code` | Importing and calling a user's own check, reranker or sink. |
| `config` | Every setting. |
| `compiled`, `arrays` | Compiled loops, and helpers for NumPy and Arrow. |
| `files`, `clouds` | Files on the local disk and in object stores. |
| `cloud_credentials`, `connections`, `connection_sources` | Secrets that are kept in Airflow Connections. |
"""
