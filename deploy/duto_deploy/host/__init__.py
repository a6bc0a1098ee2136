"""Starts, finds and stops processes on this machine, and chooses their ports."""
