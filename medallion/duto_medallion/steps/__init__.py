"""Compiles a task's `steps` and `sql` to queries, and tracks which values a join repeats."""
