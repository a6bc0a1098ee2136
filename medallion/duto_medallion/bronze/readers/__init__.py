"""Parses landed CSV, JSON and topic files into the Parquet files of a Bronze, keeping each value as written."""
