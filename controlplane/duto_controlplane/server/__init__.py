"""Starts and stops the server of `duto up`."""
