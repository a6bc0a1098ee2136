"""Watches nodes over time: their rates, their health, and how many copies they need."""
