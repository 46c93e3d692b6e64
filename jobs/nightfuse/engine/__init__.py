"""Compaction, fusion and reranking, and the engines that run them."""
