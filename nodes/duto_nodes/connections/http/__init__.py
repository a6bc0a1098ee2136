"""Calls HTTP servers. `settings` can be imported without aiohttp."""
