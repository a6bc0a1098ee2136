"""Reads each kind of source (files, topics and APIs) into the landing folder."""
