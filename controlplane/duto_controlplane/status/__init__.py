"""Reports how pipelines and topics are doing, for the API and for Prometheus."""

COUNT_SECONDS = 0.5
"""The time for which one request may read messages in order to count them exactly."""
