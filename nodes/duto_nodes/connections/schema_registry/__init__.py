"""Connects to a Schema Registry. `settings` can be imported without httpx."""
