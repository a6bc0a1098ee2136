"""Defines this package's error for users."""


class DeployError(Exception):
    """A program could not be found, fetched or started. The message names the cause and, where known, the fix."""
