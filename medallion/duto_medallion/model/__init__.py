"""Defines the project document, as users write it."""
