"""Runs nodes as processes on this machine."""

from duto_deploy.local.runner import LocalRunner

__all__ = ["LocalRunner"]
