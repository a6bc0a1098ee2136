"""Runs one node with no pipeline around it, for `duto check`, `duto try` and `duto test`."""
