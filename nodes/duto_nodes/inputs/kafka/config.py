"""Defines the settings of `input.kafka`."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, ConfigDict, StringConstraints, model_validator

from duto_i18n import tr
from duto_nodes.connections.kafka import KafkaConfig, topic_name_problem
from duto_nodes.connections.schema_registry.settings import AvroSchema, RegistrySettings
from duto_nodes.formats.connect_types import COLUMN_TYPE_PATTERN
from duto_runtime.sdk.settings import Traits, setting

_FORMATS_BY_SETTING = {
    "avro_schema": ["avro"],
    "avro_keys": ["avro"],
    "schema_registry": ["avro", "debezium"],
    "key": ["debezium"],
    "columns": ["debezium"],
}
"""The settings that only some formats accept."""


def _check_topic(text: str) -> str:
    if problem := topic_name_problem(text):
        raise ValueError(problem)
    return text


def _check_pattern(text: str) -> str:
    try:
        re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(tr("this is not a valid regular expression: {error}", error=error)) from None
    return text


def _check_column_type(text: str) -> str:
    if not re.fullmatch(COLUMN_TYPE_PATTERN, text):
        raise ValueError(
            tr(
                "use decimal(p,s), date, timestamptz, bytes, json, raw, or time-, timestamp- or interval- "
                "with millis, micros or nanos"
            )
        )
    return text


class KafkaInputConfig(KafkaConfig):
    """Reads topics of Duto's own cluster or of another cluster, exactly once. It runs as one copy.

    Its offsets are written in the same transaction as its messages. It reads only committed messages, joins no consumer
    group and writes nothing to the source, so its user needs only Read on the topics, and the source shows no lag for
    it. Messages of one source partition that share a key keep their order.

    **Key, headers and tombstones** pass on unchanged. The source's timestamp is added as the header `duto-timestamp`
    (milliseconds since 1970), unless the message has one. A change event that Duto wrote, with `duto-op`,
    `duto-schema`, `duto-table` and `duto-position`, stays one. Any other message loses the headers that would make an
    Output take it for one: `duto-op`, `duto-types`, `duto-unchanged` and `duto-json-nulls`.

    **Where it starts.** `latest` is fixed when the node first runs, so a restart skips nothing. Topics and partitions
    that come later are found within 5 seconds and read from their beginning.

    **Topics.** The node never reads a topic that begins with `_duto` or `__`, nor, on Duto's own cluster, one that is
    named like this pipeline's own. Take care that a `pattern` does not match what a downstream Kafka Output writes.

    | At the source | The node |
    |---|---|
    | Offsets were deleted before they were read | Warns with their number, and continues from the oldest that is left |
    | A topic was recreated | Warns, and reads the new one from its beginning |
    | A partition was truncated or restored, and perhaps rewritten | Warns, and continues at its first unread message |
    | The same, but that message cannot be identified | Is `failing`, and names the uncertain offsets. See `on_gap`. |
    | One of `topics` does not exist | Warns and reads the others; with no other, it is `failing` |

    To detect these cases, it stores the checksums and leader epochs of some messages with its offsets. So it also
    detects them where topics have no ids, as before Kafka 2.8.

    A warning is an event, and is in the node's status until its process restarts.

    **A message is a dead letter**, with its original bytes, if it does not fit the `format` or its value is over 1 MiB.
    Of a message over 3 MiB, the dead letter keeps only the value's first 64 KiB.

    **Avro** becomes plain JSON, with no union wrappers. With a `schema_registry`, a message names its schema by id or
    GUID, in a prefix or in the header `__value_schema_id`, which is then dropped. With `avro_schema`, values are bare
    Avro binary. Decimals become numbers with every digit, dates and times ISO 8601 text in the years 1 to 9999, bytes
    base64, and floats that are not finite `NaN`, `Infinity` or `-Infinity` as text.

    **Debezium** events become change events: the key is the primary key as a JSON object, the value is the row after
    the change, and a delete or a tombstone has a null value. They may be JSON, with or without the schema wrapper, or
    Avro with a `schema_registry`. The schema gives true decimals, dates and times, and the column types of the tables
    that an Output creates. Events with no schema keep their values as written, except for the columns in `columns`.
    A value that is not of its schema's type also stays as written. A truncation is a dead letter, as is a date out
    of range, and a value of a logical type that Duto does not know.

    | Debezium's type | Becomes |
    |---|---|
    | Dates and times, in every `time.precision.mode` | ISO 8601, `infinity` or `-infinity` |
    | A time below zero or over 24 hours, as MySQL has | An interval, to which its column widens |
    | Intervals | ISO 8601, like `PT1M30S`: an `interval` in PostgreSQL, and text in Snowflake |
    | `json`, `hstore`, arrays, `vector`, `halfvec` | JSON |
    | Bit strings, `sparsevec`, PostgreSQL's geometric types | Text as PostgreSQL writes it: `0101`, `(1.5,2)` |
    | `geometry`, `geography` | Extended well-known text: `SRID=4326;POINT(1 2)` |

    **Flat rows** with a Connect schema, as the JDBC source and `ExtractNewRecordState` write them, are updates of
    their rows, typed in the same way. One with `__deleted` or an `__op` of `d` is a delete.

    **Large values that an update left alone** come as Debezium's default "unavailable" marker. Such a column is left
    out of the row and named in the header `duto-unchanged`, so it keeps its value. If the update changed the row's
    key there is no value to keep, and the event is a dead letter. Do not compact the topics that carry such updates:
    the value is only in an earlier message.

    **Set these at the source**, because Debezium otherwise drops something before Duto sees the event:

    | Setting | Without it |
    |---|---|
    | `REPLICA IDENTITY FULL` | An untouched large geometry, vector, `varbit`, or array of floats or times is null |
    | `interval.handling.mode=string` | An interval is one length of time, with 30.4375 days for each month |
    | The converter's `replace.null.with.default=false` | A null is sent as the column's default |
    | `decimal.handling.mode=string`, where needed | A `numeric` that is `NaN` or infinite is null |
    | `bigint.unsigned.handling.mode=precise`, for MySQL | A `bigint unsigned` of 2^63 or more is negative |
    | `enable.time.adjuster=false`, for MySQL | A year before 100 is moved: `0001` becomes `2001` |

    Debezium also loses these from PostgreSQL, which `input.postgres_cdc` keeps: an infinite interval becomes zero, an
    array of several dimensions an array of nulls, and a `timetz` the same time in UTC. A `varbit` loses its leading
    zeros, and a `numeric` with no scale its trailing ones.

    This node is tested with a running Debezium 3.7 on PostgreSQL and MySQL, and with Apicurio Registry. Apicurio's Avro
    converter works with `as-confluent=true`, `use-id=contentId` and `headers.enabled=false`, but its version 2.6 sends
    a null as the column's default. The registry's sign-in and GUIDs are tested against a fake.
    """

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "pattern": r"erp\.dbo\..+",
                    "format": "debezium",
                    "bootstrap_servers": "kafka.example.com:9093",
                    "username": "duto",
                    "password": {"secret": "kafka-password"},
                }
            ],
        }
    )

    topics: list[Annotated[str, AfterValidator(_check_topic)]] = setting(
        [], description=tr("The topics to read. Set this or `pattern`."), example=["pedidos"]
    )
    pattern: Annotated[str, StringConstraints(min_length=1), AfterValidator(_check_pattern)] | None = setting(
        None,
        description=tr("A regular expression. The node reads each topic whose whole name matches it."),
        example="erp-.+",
    )
    start: Literal["earliest", "latest"] = setting(
        "earliest",
        description=tr("Where to begin when the node first runs: at the oldest messages, or after the newest."),
    )
    on_gap: Literal["stop", "repeat", "skip"] = setting(
        "stop",
        description=tr(
            "What to do when a partition's log has been truncated, restored or rewritten, and Duto cannot tell whether "
            "some of its messages were read. `stop` shows the node as failing. `repeat` reads them, which may repeat "
            "messages. `skip` continues after them, which may lose messages."
        ),
    )
    format: Literal["raw", "json", "avro", "debezium"] = setting(
        "raw",
        description=tr(
            "How values are read. `raw` passes any value on unchanged, and `json` passes on only valid JSON. `avro` "
            "and `debezium` are converted to JSON."
        ),
    )
    avro_schema: AvroSchema | None = setting(
        None,
        description=tr("The Avro schema of the values, as JSON text or a mapping. Set it if there is no registry."),
        example='{"type": "record", "name": "Pedido", "fields": [{"name": "id", "type": "long"}]}',
    )
    schema_registry: RegistrySettings | None = setting(
        None, description=tr("The Schema Registry, for `format: avro`, or for Debezium's events in Avro.")
    )
    avro_keys: bool = setting(
        False,
        description=tr(
            "For `format: avro`: whether keys are also in the registry's format. Each key then becomes JSON, or plain "
            "text if it is a string."
        ),
    )
    key: list[Annotated[str, StringConstraints(min_length=1)]] = setting(
        [],
        description=tr("For Debezium: the columns that identify a row. The default is the message's key."),
        example=["id"],
    )
    columns: dict[str, Annotated[str, AfterValidator(_check_column_type)]] = setting(
        {},
        description=tr(
            "For Debezium: the types of encoded columns, in events with no schema or where Duto does not know "
            "the schema's type. Each is `decimal(p,s)`, `date`, `timestamptz`, `bytes`, `json`, `raw` (as "
            "written), or `time-`, `timestamp-` or `interval-` with `millis`, `micros` or `nanos`."
        ),
        example={"total": "decimal(12,2)", "criado_em": "timestamp-micros"},
    )

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if bool(self.topics) == bool(self.pattern):
            raise ValueError(tr("set either `topics` or `pattern`"))
        if self.format == "avro" and bool(self.avro_schema) == bool(self.schema_registry):
            raise ValueError(tr("`format: avro` needs either `avro_schema` or `schema_registry`"))
        for name, formats in _FORMATS_BY_SETTING.items():
            if getattr(self, name) and self.format not in formats:
                raise ValueError(
                    tr("`{setting}` is for `format: {format}`. Set that, or remove it", setting=name, format=formats[0])
                )
        if self.avro_keys and not self.schema_registry:
            raise ValueError(tr("`avro_keys` needs a `schema_registry`"))
        return self

    def traits(self) -> Traits:
        return Traits(single_copy=True, changes=self.format == "debezium", only_new=self.start == "latest")
