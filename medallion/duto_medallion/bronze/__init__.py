"""Lands a source's data, and loads it unchanged into a Bronze table."""
