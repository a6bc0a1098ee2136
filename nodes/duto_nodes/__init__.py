"""Holds the built-in node types. Duto finds each one through its entry point in the group `duto.nodes`."""
