"""Runs nodes as workloads in one Kubernetes namespace. It needs the extra `duto[kubernetes]`."""
