"""Models that embed, rerank and answer: behind an endpoint, or in this process."""
