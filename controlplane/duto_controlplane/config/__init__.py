"""Reads Duto's own settings, and knows its home folder."""
