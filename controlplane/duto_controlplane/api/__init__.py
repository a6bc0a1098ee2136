"""Serves the HTTP API, with one module for each resource. A route's docstring is its public description."""
