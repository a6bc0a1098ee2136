"""Validates, publishes, schedules and runs medallion projects, and reads what their runs have built."""
