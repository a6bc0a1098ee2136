"""Holds the Transforms: the nodes that run a user's code on messages."""
