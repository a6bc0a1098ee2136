"""Builds the autoscaler objects, with which the cluster chooses a node's number of copies in place of Duto."""

import json
from collections.abc import Mapping

from duto_deploy.kubernetes.api import HPA, SCALED_OBJECT, SECRET, TRIGGER_AUTHENTICATION, Kind, Object
from duto_deploy.kubernetes.names import CONTAINER, labels_of, name_of
from duto_deploy.kubernetes.options import Options
from duto_deploy.kubernetes.secrets import immutable_secret
from duto_deploy.runner import Workload
from duto_runtime.sdk.spec import KAFKA_FILE

_BUSY_CPU = "700m"
"""The CPU use at which to add a copy. A copy works on about one core, whatever its pod requests."""
_MECHANISMS = {"PLAIN": "plaintext", "SCRAM-SHA-256": "scram_sha256", "SCRAM-SHA-512": "scram_sha512"}
_CREDENTIALS = {
    "sasl.username": "username",
    "sasl.password": "password",
    "ssl.ca.pem": "ca",
    "ssl.certificate.pem": "cert",
    "ssl.key.pem": "key",
    "ssl.key.password": "keyPassword",
}


def scaler(workload: Workload, kind: Kind, options: Options) -> list[tuple[Kind, Object]]:
    """Returns the node's autoscaler objects. There are none if it is held at no copies, or has no range."""
    if options.scaling == "duto" or not 0 < workload.copies < workload.max_copies:
        return []
    metadata = {"name": name_of(workload.ref), "labels": labels_of(workload.ref, options.store)}
    target = {"apiVersion": kind.api_version, "kind": kind.name, "name": metadata["name"]}
    if options.scaling == "keda" and workload.spec.group:
        return _lag_scaler(workload, metadata, target, options)
    cpu = {"name": "cpu", "container": CONTAINER, "target": {"type": "AverageValue", "averageValue": _BUSY_CPU}}
    spec = {
        "scaleTargetRef": target,
        "minReplicas": workload.copies,
        "maxReplicas": workload.max_copies,
        "metrics": [{"type": "ContainerResource", "containerResource": cpu}],
    }
    return [(HPA, {"metadata": metadata, "spec": spec})]


def _lag_scaler(workload: Workload, metadata: Object, target: Object, options: Options) -> list[tuple[Kind, Object]]:
    kafka, sources = json.loads(workload.secrets[KAFKA_FILE]), workload.spec.sources
    lag = {
        "bootstrapServers": kafka["bootstrap.servers"],
        "consumerGroup": workload.spec.group,
        "lagThreshold": str(options.lag_per_copy),
        "offsetResetPolicy": "earliest",
        # More copies do not help offsets that stand still, as they do while the destination is down.
        "excludePersistentLag": "true",
        # KEDA's default protocol is older than Kafka 4 speaks.
        "version": "2.8.0",
    }
    # With no topic, KEDA adds up all that the group reads.
    trigger = {"type": "kafka", "metadata": lag | ({"topic": sources[0].name} if len(sources) == 1 else {})}
    objects = []
    if credentials := _credentials(kafka):
        secret = immutable_secret(workload.ref, credentials, options)
        keys = [{"parameter": key, "name": secret["metadata"]["name"], "key": key} for key in credentials]
        objects = [
            (SECRET, secret),
            (TRIGGER_AUTHENTICATION, {"metadata": metadata, "spec": {"secretTargetRef": keys}}),
        ]
        trigger["authenticationRef"] = {"name": metadata["name"]}
    spec = {
        "scaleTargetRef": target,
        "minReplicaCount": workload.copies,
        "maxReplicaCount": workload.max_copies,
        "triggers": [trigger],
    }
    return [*objects, (SCALED_OBJECT, {"metadata": metadata, "spec": spec})]


def _credentials(kafka: Mapping[str, str]) -> dict[str, str]:
    """Returns librdkafka's credentials under KEDA's names."""
    credentials = {parameter: kafka[setting] for setting, parameter in _CREDENTIALS.items() if setting in kafka}
    if "sasl.mechanism" in kafka:
        credentials["sasl"] = _MECHANISMS[kafka["sasl.mechanism"]]
    if kafka.get("security.protocol", "").endswith("SSL"):
        credentials["tls"] = "enable"
    return credentials
