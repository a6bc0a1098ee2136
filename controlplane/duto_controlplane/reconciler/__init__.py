"""Makes Kafka and the running processes match the store.

Every iteration starts from the store, so the next one finishes whatever a crash interrupted.
"""
