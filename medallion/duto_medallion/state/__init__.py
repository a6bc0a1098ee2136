"""Holds a run's context, and records what the run does."""
