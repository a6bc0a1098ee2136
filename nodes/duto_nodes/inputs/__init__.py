"""Holds the Inputs: the nodes that bring messages into a pipeline."""
