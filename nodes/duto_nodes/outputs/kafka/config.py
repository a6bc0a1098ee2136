"""Declares the settings of the Kafka Output."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, ConfigDict, model_validator

from duto_i18n import tr
from duto_nodes.connections.kafka import KafkaConfig, topic_name_problem
from duto_nodes.connections.schema_registry.settings import AvroSchema, RegistrySettings
from duto_runtime.sdk.placeholders import NO_FIELDS
from duto_runtime.sdk.settings import Traits, setting
from duto_runtime.sdk.template import Template, TemplateText


def _check_topic(text: str) -> str:
    if problem := topic_name_problem("x".join(Template(text).literals)):
        raise ValueError(problem)
    return text


class KafkaOutputConfig(KafkaConfig):
    """Writes messages to topics of Duto's own cluster or of another (Kafka 2.4 or later), at least once.

    An offset is committed only after all in-sync replicas have the message. After a crash or an outage, the messages
    since the last commit are sent again, in order. Keys keep their order, and are placed as Java clients place them.

    **Key, headers and tombstones** are sent unchanged, in every format. The timestamp is that of the header
    `duto-timestamp` (milliseconds since 1970; 0 is sent as 1), or else the time at which Duto's broker received the
    message. A topic with `LogAppendTime` replaces it.

    **A missing topic** makes the node `failing`, and messages wait, unless `create_topics` is on. The node never writes
    a topic that begins with `_duto` or `__`, nor, on Duto's own cluster, one that it reads or that is named like this
    pipeline's own. Where fields choose the topic, one that stays missing or forbidden for 30 s, while others can be
    written, stops holding them back. Its messages become dead letters, which you can redrive once it is fixed.

    **A message is a dead letter** if its fields give a topic name that is not allowed, if its value does not fit the
    `format`, or if its `duto-timestamp` is not such a number. It is also one if the topic refuses it: it is too large,
    it has no key for a compacted topic, or its timestamp is out of range. The messages around it are delivered. Under
    `on_error: halt`, later messages of other keys may already have been sent.

    **Avro** is made from plain JSON, with no union wrappers. With a `schema_registry`, values are in its wire format,
    under `avro_schema` or else the subject's latest schema, which is looked up every 30 seconds. Without one they are
    bare Avro binary. An absent field takes its default, or null if it may be null. A field that the schema lacks, or a
    value that does not fit, gives a dead letter that names the field. So does an update that leaves a large value out
    as unchanged, which Avro cannot express. Only `float` and `double` round.

    | Avro type | JSON |
    |---|---|
    | `decimal` | A number, or a text that holds one |
    | `date`, `time-*`, `timestamp-*`, `local-timestamp-*` | ISO 8601 text (by default UTC), or Avro's integer |
    | `uuid`, `enum` | Text |
    | `bytes`, `fixed` | Base64 text |
    | union | A value of the first branch that fits; `double` and `float` are tried last |

    The registry's client is tested against Apicurio Registry, and its sign-in against a fake.
    """

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "topic": "erp.{table}",
                    "bootstrap_servers": "kafka.example.com:9093",
                    "username": "duto",
                    "password": {"secret": "kafka-password"},
                }
            ]
        }
    )

    topic: Annotated[TemplateText, AfterValidator(_check_topic)] = setting(
        description=tr("The topic to write, as a template."), example="pedidos"
    )
    create_topics: bool = setting(
        False, description=tr("Creates a missing topic, with the cluster's default partitions and replicas.")
    )
    format: Literal["raw", "json", "avro"] = setting(
        "raw",
        description=tr("`raw` sends any value as it is, `json` only a valid JSON value, and `avro` converts JSON."),
    )
    avro_schema: AvroSchema | None = setting(
        None,
        description=tr("The values' schema, as JSON text or a mapping. By default, the subject's latest."),
        example='{"type": "record", "name": "Pedido", "fields": [{"name": "id", "type": "long"}]}',
    )
    schema_registry: RegistrySettings | None = setting(
        None, description=tr("The Schema Registry that `format: avro` uses.")
    )
    subject: Annotated[str, NO_FIELDS] | None = setting(
        None,
        description=tr("The registry's subject. By default, it is the topic's name followed by `-value`."),
        example="pedidos-value",
        min_length=1,
    )
    register_schema: bool = setting(
        True,
        description=tr("Registers `avro_schema` if the subject lacks it. If off, the node waits for it."),
    )

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.topic == "{topic}" and self.bootstrap_servers is None:
            raise ValueError(
                tr("`{{topic}}` is the topic that the node reads. Add a prefix, or set `bootstrap_servers`")
            )
        if (self.format == "avro") != bool(self.avro_schema or self.schema_registry):
            raise ValueError(
                tr("`format: avro` goes with `avro_schema` or `schema_registry`. Set it and one of them, or none")
            )
        if self.subject and not self.schema_registry:
            raise ValueError(tr("`subject` needs a `schema_registry`"))
        return self

    def traits(self) -> Traits:
        return Traits(destination_settings=("bootstrap_servers", "topic"))
