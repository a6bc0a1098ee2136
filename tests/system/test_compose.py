"""The Compose file's Kafka settings, on a real broker. No container runs."""

import subprocess
from pathlib import Path

import pytest
import yaml
from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from duto_deploy.broker.jars import kafka_class_path
from duto_deploy.host.ports import free_port
from tests.support.duto import Duto, http_input, postgres, row_count
from tests.support.waiting import wait_for

COMPOSE = Path(__file__).parents[2] / "deploy" / "compose.yaml"


@pytest.mark.soak
def test_duto_runs_on_the_compose_file_s_kafka_and_a_stranger_cannot(kafka_programs, database, tmp_path):
    client, controller = (f"127.0.0.1:{free_port()}" for _ in range(2))
    text = COMPOSE.read_text()
    for old, new in {
        "${KAFKA_PASSWORD:?set it in deploy/.env}": "a1b2c3",
        "${KAFKA_PASSWORD}": "a1b2c3",
        "://:9092": f"://{client}",
        "kafka:9092": client,
        "localhost:9093": controller,
        "/var/lib/kafka/data": str(tmp_path / "data"),
    }.items():
        text = text.replace(old, new)
    services = yaml.safe_load(text)["services"]
    (tmp_path / "server.properties").write_text(
        "".join(
            f"{name.removeprefix('KAFKA_').lower().replace('_', '.')}={value}\n"
            for name, value in services["kafka"]["environment"].items()
        )
    )
    java = [kafka_programs.find("java"), "-cp", kafka_class_path(kafka_programs)]
    storage = ["kafka.tools.StorageTool", "format", "-t", "q1Sh9ISiazwGINzRvyQxyg", "-c", "server.properties"]
    subprocess.run([*java, *storage], cwd=tmp_path, check=True, capture_output=True)
    env = {name: value for name, value in services["duto"]["environment"].items() if name.startswith("DUTO_KAFKA")}
    with subprocess.Popen([*java, "kafka.Kafka", "server.properties"], cwd=tmp_path) as kafka:
        try:
            with Duto(tmp_path / "home", env=env) as duto:
                pipeline = duto.pipeline()
                pipeline.publish(http_input(), postgres(2, ["n1"], duto.secret(database)))
                pipeline.send({"id": 1})
                wait_for(lambda: row_count(database) == 1)
            with pytest.raises(KafkaException):
                AdminClient({"bootstrap.servers": client, "log_level": 0}).list_topics(timeout=3)
        finally:
            kafka.kill()
