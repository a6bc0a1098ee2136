"""Declares the settings of the Elasticsearch Output, and the rules for index names."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, model_validator

from duto_i18n import tr
from duto_nodes.connections.elasticsearch.settings import ElasticsearchSettings
from duto_runtime import Message, NodeConfig, Rejected, Settings, Template, Traits, setting
from duto_runtime.sdk.settings import Unresolved

_FORBIDDEN = re.compile(r'[\\/*?"<>|,#:\s\x00-\x1f\x7f]')


def index_name(template: Template, message: Message) -> str:
    """Returns the name of a single, ordinary index, whatever the message holds, or raises `Rejected`."""
    name = template.render(message, _field_in_name)
    if problem := _name_problem(name):
        raise Rejected(tr("{name} cannot be the index: {problem}", name=repr(name[:300]), problem=problem))
    return name


def _field_in_name(text: str) -> str:
    if not text:
        raise Rejected(tr("a field of the index's name is empty"))
    return text.lower()


def _name_problem(name: str) -> str | None:
    if not 0 < len(name.encode()) <= 255:
        return tr("an index name must have 1 to 255 bytes")
    if forbidden := _FORBIDDEN.search(name):
        return tr("an index name cannot hold {character}", character=repr(forbidden[0]))
    if name[0] in "-_+.":
        return tr("an index name cannot start with {character}", character=repr(name[0]))
    return tr("an index name must be in lower case") if name != name.lower() else None


def _check_template(text: str) -> str:
    if problem := _name_problem("x".join(Template(text).literals)):
        raise ValueError(problem)
    return text


IndexTemplate = Annotated[str, AfterValidator(_check_template)]


class IdField(Settings):
    field: str = setting(
        description=tr("The field of the value that holds the id. `a.b` means `b` inside `a`."),
        example="pedido_id",
        pattern=r"^[^.]+(\.[^.]+)*$",
    )


class ElasticsearchConfig(ElasticsearchSettings, NodeConfig):
    """Indexes JSON objects in Elasticsearch 8 or 9. It is idempotent: a repeated message replaces its own document.

    **Documents** are sent as they are, every digit kept; only line breaks become spaces. With an id from the key or a
    field, an id's last message wins, and a null value deletes the document (by that field of a JSON key, when the id
    is a field). While messages are read again after a failure, a document can show an earlier value until the node
    has caught up. An id is unique within one index, so updates and deletes do not reach yesterday's `{date}` index.
    A change event that leaves out an untouched large value takes it from the document that it replaces, which needs
    the privilege `read`.

    **Index names** get the values of their fields in lower case. A message is a dead letter if a field is empty, or if
    the name would hold a space or one of `\\ / * ? " < > | , # :`, start with one of `- _ + .`, or exceed 255 bytes.

    **Mappings** come from your index templates. They decide how a value is searched and summed, and never change the
    stored document. Where they leave a number's type open, an index that Duto creates makes it a `double`, so 10.5
    still counts as 10.5 after a first value of 10. A field stays a `long` if it is named like `id`, `pedido_id` or
    `pedidoId`, or has an integer over 2^53 in the index's first request. A wide document that would add more than half
    of the fields left under `index.mapping.total_fields.limit` is a dead letter.

    **Data streams** need Elasticsearch 8.13 and an index template that declares them; time-series streams do not work.
    They only take new documents: an id that the stream's current backing index holds counts as delivered, so a replay
    after a rollover adds duplicates. A document without `@timestamp` gets the time at which Kafka received it.

    **Dead letters** come from problems of one message: a value that is not a JSON object, an id that is missing, empty
    or over 512 bytes, a null that cannot delete, a value that the mapping refuses, or a document that gets 413 on its
    own. A problem of the index, the privileges or the cluster makes messages wait. If it lasts for 30 s while other
    documents are indexed, its messages become dead letters too. Examples are a 500 to one document, and a blocked index
    that a field chose. Under `on_error: halt`, documents that shared a request with the refused one are already
    indexed.

    **Load.** A copy sends one bulk request at a time, of up to 5 MiB, and halves that after a 413. Of the documents
    that get 429, only those with no newer write are sent again.

    **Privileges:** `index`, `delete`, `auto_configure`, `create_index` and `view_index_metadata` on the indices; for a
    data stream, `create_doc`, `auto_configure` and `view_index_metadata`. An index that exists and needs no new fields
    does without `auto_configure`. Without `create_index` or `view_index_metadata` the node delivers, and its status
    says which safeguard it lacks. A data stream's numbers are mapped by its template alone.

    **Tested against** Elasticsearch 8.19 with its own passwords and privileges. A proxy in front of it
    simulates TLS, API keys, and a 429 on chosen documents. Version 9 has not been tested.
    """

    index: IndexTemplate = setting(
        description=tr(
            "The index, alias or data stream. It may be a template, like `vendas-{{table}}` or `eventos-{{date}}`."
        ),
        example="pedidos",
    )
    id: Literal["key", "position"] | IdField = setting(
        "key",
        description=tr(
            "Where a document's id comes from: the message's `key`, its `position` in Kafka (every message is "
            "a document of its own), or `{{field: NAME}}`. For a data stream the default is `position`."
        ),
    )
    data_stream: bool = setting(False, description=tr("Whether `index` names a data stream."))

    @model_validator(mode="before")
    @classmethod
    def _default_id_of_stream(cls, settings: Any) -> Any:
        return (
            {"id": "position"} | settings
            if isinstance(settings, dict) and settings.get("data_stream") is True
            else settings
        )

    @model_validator(mode="after")
    def _check_id_of_stream(self) -> Self:
        if self.data_stream and self.id == "key":
            raise ValueError(
                tr(
                    "a data stream would keep only the first message of each key. Set id: position, or id: "
                    "{{field: NAME}} with a field that is unique to each event"
                )
            )
        return self

    def traits(self) -> Traits:
        return Traits(
            on_repeat="harmless",
            upsert=self.id != "position" and not self.data_stream,
            row_key=(self.id.field,) if isinstance(self.id, IdField) else (),
            row_scope=() if isinstance(self.index, Unresolved) else tuple(Template(self.index).fields),
            destination_settings=("url", "index"),
        )
