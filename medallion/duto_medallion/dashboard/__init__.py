"""Publishes a project's dashboard from its marts, and reads it back."""
