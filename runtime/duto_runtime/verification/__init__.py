"""Compares one Output's tables with those of its Inputs' sources, for `duto verify`, in a process of its own.

`scan` walks a table and finds `suspects`. `comparison` checks them again until the changes that were on their way have
arrived, which `flow` can tell. `session` does that for every table, and `protocol` is what the control plane sees.
"""
