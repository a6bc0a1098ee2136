"""Defines what node types are written against. `duto_runtime` exports the public part."""
