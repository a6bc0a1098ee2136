"""Compiles expressions and casts to SQL that gives the same result in every warehouse."""
