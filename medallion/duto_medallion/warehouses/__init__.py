"""Stores a workspace's tables and runs SQL on them, in embedded DuckDB, PostgreSQL or Snowflake."""
