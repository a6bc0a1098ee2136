"""Holds the Outputs, which are the nodes that deliver messages to another system."""
