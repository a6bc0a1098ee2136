"""Declares the settings that say how to reach Elasticsearch."""

from typing import Self

from pydantic import model_validator

from duto_i18n import tr
from duto_nodes.connections.server_url import ServerUrl
from duto_runtime import Settings, setting


class ElasticsearchSettings(Settings):
    url: ServerUrl = setting(description=tr("The cluster's address."), example="https://search.example.com:9200")
    username: str | None = setting(None, description=tr("The user, for basic authentication."), example="duto")
    password: str | None = setting(None, description=tr("The password of `username`."), secret=True)
    api_key: str | None = setting(
        None, description=tr("An API key in its `encoded` form, in place of `username` and `password`."), secret=True
    )
    ca_certificate: str | None = setting(
        None,
        description=tr("The private authority that signed the cluster's certificate, as PEM text, like `http_ca.crt`."),
    )

    @model_validator(mode="after")
    def _check_credentials(self) -> Self:
        if (self.username is None) != (self.password is None):
            raise ValueError(tr("set both username and password, or neither"))
        if self.username is not None and self.api_key is not None:
            raise ValueError(tr("set either api_key, or username and password"))
        return self
