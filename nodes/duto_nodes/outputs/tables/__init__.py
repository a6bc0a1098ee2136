"""Holds what the PostgreSQL and Snowflake Outputs share, and sends no SQL itself.

A batch goes from `write` to `commit` through these modules:

1. `batches` routes each message to a table, named as `config` and `names` say, and finds the messages that fail.
2. `rows` parses the messages into rows, and collapses the changes to each key.
3. `columns` matches the fields to columns, and `types` says which values a column takes and how it widens.
4. `versions` leaves out stale events, and `children` makes rows of arrays' items, for the tables that `related` names.
5. `offset_store` has the rules for the offsets, which are committed in the same transaction as the rows.
6. `reload` carries out `on_reload`: it truncates tables when the node opens, or swaps rows in after a commit.
"""
