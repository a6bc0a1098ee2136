"""Connects to Snowflake. Only `session` imports the driver."""
