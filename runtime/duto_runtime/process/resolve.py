"""Fills a node's secrets into its settings, and adds each of them to the redactor."""

import hashlib
from collections.abc import Callable
from typing import Any

import msgspec
from pydantic import ValidationError

from duto_i18n import join, tr
from duto_runtime.kafka.clients import Cluster
from duto_runtime.sdk.errors import Misconfigured
from duto_runtime.sdk.nodetype import node_type
from duto_runtime.sdk.settings import NodeConfig
from duto_runtime.sdk.spec import KAFKA_FILE
from duto_runtime.secrets.redaction import Redactor, replace_secrets


def resolve_config(type: str, settings: dict[str, Any], secret: Callable[[str], str], redact: Redactor) -> NodeConfig:
    """Validates a node's settings with its secrets filled in. `secret` returns a secret's value by name."""

    def read(name: str, _path: object) -> str:
        redact.add([value := secret(name)])
        return value

    try:
        config = node_type(type).config.model_validate(replace_secrets(settings, read))
    except ValidationError as error:
        causes = (join(": ", [".".join(map(str, ("config", *each["loc"]))), each["msg"]]) for each in error.errors())
        raise Misconfigured(tr("{causes}. Check the secrets that it refers to", causes=join("; ", causes))) from None
    redact.add_plain_text(settings, config)
    return config


def settings_digest(settings: dict[str, Any], secret: Callable[[str], str]) -> str:
    """Returns a hash of a node's settings and its secrets' values. It could confirm a guess, so never show it."""
    resolved = replace_secrets(settings, lambda name, _: secret(name))
    return hashlib.sha256(msgspec.json.encode(resolved, order="sorted")).hexdigest()


def resolve_cluster(secret: Callable[[str], str], redact: Redactor) -> Cluster:
    settings = msgspec.json.decode(secret(KAFKA_FILE), type=dict[str, str])
    redact.add(value for name, value in settings.items() if name.endswith(("password", "key.pem")))
    return Cluster(settings)
