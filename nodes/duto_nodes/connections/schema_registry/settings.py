"""Declares the settings that say how to reach a Schema Registry."""

import json
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, model_validator

from duto_i18n import tr
from duto_nodes.connections.kafka import Pem
from duto_nodes.connections.server_url import ServerUrl
from duto_runtime.sdk.settings import Settings, setting


def _check_avro_schema(text: str) -> str:
    from duto_nodes.formats.json_to_avro import AvroEncoder  # This loads fastavro.

    try:
        AvroEncoder(text)
    except ValueError as error:
        raise ValueError(tr("this is no valid Avro schema: {error}", error=error)) from None
    return text


def _as_json(schema: object) -> object:
    return json.dumps(schema) if isinstance(schema, dict | list) else schema


AvroSchema = Annotated[
    str, BeforeValidator(_as_json, json_schema_input_type=str | dict[str, Any]), AfterValidator(_check_avro_schema)
]


class RegistrySettings(Settings):
    """Says how to reach a Schema Registry. You can also give just its `url`, as a text."""

    url: ServerUrl = setting(description=tr("The registry's address."), example="https://registry.example.com:8081")
    username: str | None = setting(None, description=tr("The user or API key, for basic authentication."))
    password: str | None = setting(None, description=tr("That user's password."), secret=True)
    ca_certificate: Pem | None = setting(
        None, description=tr("The certificate authorities to trust, as PEM text. By default, those of the system.")
    )

    @model_validator(mode="before")
    @classmethod
    def _expand_url(cls, settings: Any) -> Any:
        return {"url": settings} if isinstance(settings, str) else settings

    @model_validator(mode="after")
    def _check_credentials(self) -> Self:
        if bool(self.username) != bool(self.password):
            raise ValueError(tr("`username` and `password` go together. Set both, or neither"))
        return self
