"""Converts between JSON, Avro and Debezium's events, and defines Duto's own change events."""
