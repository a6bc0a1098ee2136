"""Carries redriven and corrected dead letters from a node's topics to an upsert, without overwriting newer updates."""
