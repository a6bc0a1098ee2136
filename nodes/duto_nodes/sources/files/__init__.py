"""Finds files on a server by glob, and parses CSV, JSON and NDJSON, keeping each value as written."""
