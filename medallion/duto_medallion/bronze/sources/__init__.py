"""Ingesting a source: validate, landing, bronze, register."""
