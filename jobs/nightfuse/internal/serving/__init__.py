"""For a RAG service: read the published table, or fuse one live query. Needs no Java."""
