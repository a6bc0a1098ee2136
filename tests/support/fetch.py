"""Fetches the servers that the tests would otherwise fetch on first use: `python -m tests.support.fetch`."""

from duto_deploy.broker.jars import kafka_class_path
from duto_deploy.programs import Programs, default_cache
from tests.support.elasticsearch_server import distribution
from tests.support.jars import apicurio_archive, debezium_jars

if __name__ == "__main__":
    programs = Programs(default_cache())
    for name in ("java", "go", "postgres", "mysqld", "minio", "etcd", "kube-apiserver", "helm"):
        programs.find(name)
    kafka_class_path(programs)
    distribution(programs)
    debezium_jars(programs)
    apicurio_archive(programs)
