"""Reorder a query's best candidates by their texts."""
