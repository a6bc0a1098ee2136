"""Builds the Gold tables."""
