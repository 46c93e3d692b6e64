"""A model's ranked lists in memory: their packed form, and the bucket that each belongs to."""
