"""Stores the control plane's state, in SQLite or PostgreSQL."""
