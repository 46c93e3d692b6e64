"""What lies in the store, and how it changes safely. docs/table.md describes the layout."""
