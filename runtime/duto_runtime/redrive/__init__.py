"""Redriven and corrected dead letters, on their way from a node's topics to an upsert's rows."""
