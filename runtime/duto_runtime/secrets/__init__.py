"""Finds secrets in settings, and keeps their values out of every text."""
