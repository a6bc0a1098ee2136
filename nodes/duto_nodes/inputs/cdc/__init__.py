"""Holds what the Inputs for change data capture (CDC) share.

Every one has a topic for each table (`config`, `topics`), sends the same events (`events`, `keys`), and takes paged
snapshots that end with deletes for vanished keys (`table`). `node.CdcInput` is their base class.

A database with one log for all its tables builds on `log_input.LogInput`, by implementing what `log_source` declares.
"""
