"""Runs `duto demo`. A built wheel carries the example pipeline and project in this folder."""
