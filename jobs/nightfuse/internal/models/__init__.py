"""Clients for the machine-learning models that nightfuse itself calls, to embed, grade and answer.

In this package "model" means a neural network, and not one of the retrievers whose dumps are fused. A model is either
local, and loaded by `local_models`, or remote, and called over HTTP.

`endpoint` is the HTTP client, which owns retries, rate limits and the API key. `chat` and `embeddings` speak the two
OpenAI-compatible protocols through it, and `grading` has a chat model rate a document's relevance. Servers differ in
what they accept, so the clients learn from refusals: `chat` drops parameters, and `batching` splits batches and
shortens texts.

Importing `endpoint` needs the `rag` extra, so code that also works without a remote model imports it lazily.
"""
