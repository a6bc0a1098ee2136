"""Reads and writes the YAML and JSON files that users keep."""
