"""Connects to Google Cloud Storage. `settings` can be imported without the driver."""
