"""The rerankers."""
