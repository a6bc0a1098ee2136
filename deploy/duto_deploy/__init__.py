"""Runs nodes, locally or on Kubernetes, and provides the programs and servers that Duto needs."""
