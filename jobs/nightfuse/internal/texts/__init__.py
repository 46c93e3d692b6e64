"""The texts of queries and documents, which reranking reads and which are served with the hits.

`text_files` reads the files that the user names under `texts` in the config. Those files may change, so a release (one
published version of a night's rankings) stores its own copy: `questions` stores the questions and finds a query by its
question, by the rules in `question_matching`, and `stored_texts` stores the texts of the hits. For a release without
stored texts, `corpus_file` serves them from the user's files.
`scopes` reads the scopes that keep one tenant's questions from another.
`word_search` finds questions by some of their words.
`tokenizer` and `word_forms` give the words that BM25 and the `keyword` reranker match.
"""
