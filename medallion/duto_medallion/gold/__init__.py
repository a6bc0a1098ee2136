"""Builds a Gold table (a mart) from its task's input and steps."""
