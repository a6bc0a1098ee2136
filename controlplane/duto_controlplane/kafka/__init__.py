"""Reads topics, offsets, groups and dead letters from Kafka for the control plane."""
