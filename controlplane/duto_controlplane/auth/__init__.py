"""Decides who may do and see what."""
