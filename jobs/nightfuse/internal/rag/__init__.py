"""The two commands that turn nightfuse into a small, complete system for retrieval-augmented generation (RAG).

`retrieve` comes before fusion. It cuts the user's documents into passages with `chunking`, searches them with each
model's encoder, and writes the results as a night's dumps, the files of hits that a run fuses. `ask` comes after
fusion, and answers a question from the best fused passages. Both use `search`, an exact search in memory, and
`vector_cache` saves them from embedding the same passage twice.
"""
