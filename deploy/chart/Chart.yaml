apiVersion: v2
name: duto
description: Duto's control plane, which runs each node of a pipeline as a workload. Kafka and PostgreSQL are yours.
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
