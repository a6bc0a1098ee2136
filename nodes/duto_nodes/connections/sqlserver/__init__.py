"""Connects to SQL Server. Only `session` imports the driver, so the settings can be used without it."""
