"""The queries' and the documents' texts."""
