"""Defines what every other folder uses: errors, tables and the catalog."""
