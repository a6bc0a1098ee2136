"""Runs a project, compares a draft with the published version, and answers queries."""
