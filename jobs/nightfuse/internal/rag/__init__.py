"""Both ends of the path: `retrieve` makes dumps from documents, and `ask` answers a question from fused hits."""
