"""Holds what one copy's process shares between attempts: its clients, status, metrics and logs."""
