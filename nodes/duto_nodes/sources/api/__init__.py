"""Reads rows from a paged HTTP API. `settings` can be imported without aiohttp."""
