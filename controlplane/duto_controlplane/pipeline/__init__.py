"""Parses and validates pipeline documents, and defines the compiled form that a version stores. It does no I/O."""
