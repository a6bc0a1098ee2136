"""Connects to Amazon S3 and compatible stores. `settings` can be imported without the driver."""
