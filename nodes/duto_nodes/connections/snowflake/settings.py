"""Declares the settings for signing in to Snowflake."""

from typing import Annotated

from pydantic import StringConstraints

from duto_i18n import tr
from duto_nodes.connections.server_url import ServerUrl
from duto_runtime.sdk.placeholders import NO_FIELDS
from duto_runtime.sdk.settings import Settings, setting


class SnowflakeSettings(Settings):
    account: Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$")] = setting(
        description=tr("The account identifier, without `.snowflakecomputing.com`."), example="acme-vendas"
    )
    username: str = setting(
        description=tr("The user to sign in as. Its `RSA_PUBLIC_KEY` must match `private_key`."), example="DUTO"
    )
    private_key: str = setting(
        description=tr("The user's private key, as PEM text."), example="-----BEGIN PRIVATE KEY-----…", secret=True
    )
    passphrase: str | None = setting(
        None, description=tr("The passphrase of `private_key`, if that is encrypted."), secret=True
    )
    role: str | None = setting(
        None, description=tr("The role to use. By default, it is the user's default role."), example="LOADER"
    )
    warehouse: str | None = setting(
        None,
        description=tr("The warehouse that runs the queries. By default, it is the user's default warehouse."),
        example="LOADING",
    )
    database: Annotated[str, NO_FIELDS] = setting(
        description=tr("The database, which must exist."), example="ANALYTICS"
    )
    default_schema: Annotated[str, NO_FIELDS] = setting(
        "PUBLIC",
        alias="schema",
        description=tr(
            "The schema for the node's offsets, and for tables that are named without a schema. It must exist."
        ),
        example="RAW",
    )
    url: ServerUrl | None = setting(
        None,
        description=tr("The account's address. Set it only if it does not follow from `account`."),
        example="https://acme-vendas.privatelink.snowflakecomputing.com",
    )
