"""Runs medallion projects: Bronze, Silver and Gold tables. This package is a library, with no server in it."""
