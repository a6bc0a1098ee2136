"""Reads from and writes to Kafka for a copy. The control plane shares the formats that are defined here."""
