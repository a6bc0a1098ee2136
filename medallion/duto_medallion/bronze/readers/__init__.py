"""Landed files, read verbatim into the Parquet files of a Bronze."""
