"""Defines the settings of `input.postgres_cdc`, without importing the driver."""

from dataclasses import replace

from pydantic import ByteSize

from duto_i18n import tr
from duto_nodes.connections.tls import Tls
from duto_nodes.inputs.cdc.config import CdcConfig, TableSettings, tables_setting
from duto_runtime.sdk.settings import Settings, Traits, setting


class _Connection(Settings):
    dsn: str = setting(
        description=tr(
            "The database to mirror, as a connection URL or in libpq's `host=... dbname=...` form. It must reach the "
            "server itself, and not a pooler."
        ),
        example="postgresql://duto@erp.example.com:5432/erp",
        secret=True,
    )


class PostgresCdcConfig(CdcConfig, _Connection):
    """Mirrors PostgreSQL tables as change events: a snapshot of each, and its changes in commit order.

    It needs PostgreSQL 14 or later with `wal_level = logical`, and no extension or superuser. It creates its own
    replication slot and publication, and drops them when the node or its pipeline is removed.

    Each table has a compacted topic, like `espelho-n1-public-pedidos`, in which every event is a whole row. Positions
    are stored in the Kafka transaction of their messages, so a restart neither loses nor repeats. It runs as one copy.

    [PostgreSQL](../postgres.md) has the setup and the types. [Mirrors](../mirrors.md) covers snapshots and gaps.
    """

    default_schema = "public"

    tables: list[str | TableSettings] = tables_setting(
        tr(
            "The tables to mirror. Write each as `schema.table`, with double quotes around a name that has a dot. The "
            "default schema is `public`. A `*` matches any text, also in tables that are created later. For more "
            "options, write a mapping with that `name` and any of: `topic`, the suffix of its topic; `exclude`, the "
            "columns to leave out; and `snapshot`, a number that you change to snapshot the table again."
        ),
        ["public.pedidos"],
    )
    tls: Tls | None = setting(
        None,
        description=tr(
            "`verify` encrypts, and checks the server's certificate. `trust` encrypts with any certificate. "
            "`optional` encrypts only if the server can. Without this setting, the `sslmode` of the dsn applies. "
            "Without either, it is `verify`, or `optional` for a server on this machine."
        ),
        example="verify",
    )
    wal_warning: ByteSize = setting(
        "1GiB",
        description=tr("The status warns when the node's slot makes the server keep more WAL than this."),
        validate_default=True,
    )

    def traits(self) -> Traits:
        return replace(super().traits(), surveyed=True, removable=True)
