"""How an admin's own tools reach Duto's Kafka."""

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from duto_controlplane.api.dependencies import ADMINS, Admin, Running
from duto_controlplane.store.database import record
from duto_i18n import tr

router = APIRouter(tags=["platform"], dependencies=ADMINS)

_PUBLIC = ("bootstrap.servers", "security.protocol", "sasl.mechanism", "ssl.ca.pem")


class KafkaClient(BaseModel):
    config: dict[str, str] = Field(description=tr("librdkafka's settings."))


@router.get("/platform/kafka-client")
def get_kafka_client(actor: Admin, platform: Running, response: Response) -> KafkaClient:
    """For the bundled broker, with its SASL credentials. Those of your own cluster are never given out."""
    settings, bundled = platform.kafka.cluster.settings, platform.kafka.bundled
    with platform.store.write(quiet=True) as connection:
        record(connection, actor, "kafka-client.read", settings["bootstrap.servers"], credentials=bundled)
    response.headers["Cache-Control"] = "no-store"
    return KafkaClient(config={name: value for name, value in settings.items() if bundled or name in _PUBLIC})
