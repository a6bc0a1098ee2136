"""Connects to each outside system. Inputs, Outputs and medallion sources share these modules."""
