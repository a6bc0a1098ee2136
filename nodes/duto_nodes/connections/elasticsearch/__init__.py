"""Connects to Elasticsearch. `settings` can be imported without the driver."""
