"""Provides SQL Server for tests: a real one, or a fake that runs T-SQL and keeps change tables as documented."""
