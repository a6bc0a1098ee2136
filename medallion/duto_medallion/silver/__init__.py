"""Builds a Silver table: types, checks and deduplicates rows, and keeps each rejected row with its reason."""
