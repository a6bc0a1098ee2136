"""A workspace's place on disk, and the way to its warehouse."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import TypeAdapter

from duto_i18n import tr
from duto_medallion.base.disk import replace_file
from duto_medallion.base.errors import MedallionError
from duto_medallion.model.warehouses import PostgresWarehouse, WarehouseSetting
from duto_medallion.warehouses.base import Warehouse
from duto_medallion.warehouses.embedded import Embedded
from duto_runtime.secrets.redaction import replace_secrets

Secrets = Callable[[str], str]
"""A secret's value, by its name. Raises `MedallionError` if there is none."""


@dataclass(frozen=True)
class Workspace:
    root: Path
    """The absolute folder that all workspaces share."""
    prefix: str

    @classmethod
    def all(cls, root: Path) -> list["Workspace"]:
        """Those in which something has run."""
        return [cls(root, path.parent.name) for path in sorted(root.glob("datasets/*/warehouse.json"))]

    @property
    def datasets(self) -> Path:
        return self.root / "datasets" / self.prefix

    @property
    def landing(self) -> Path:
        return self.root / "landing" / self.prefix

    @property
    def runs(self) -> Path:
        return self.root / "runs" / self.prefix

    def lock(self) -> FileLock:
        """Held by the one run that may write."""
        return FileLock(self.datasets / "run.lock")

    def open(self, secrets: Secrets) -> Warehouse:
        """The warehouse of its last run, for reading and for editing the catalog. It never waits for a run."""
        path = self.datasets / "warehouse.json"
        if not path.exists():
            raise MedallionError(
                tr("nothing has run in the workspace {prefix}. Run a project of it first", prefix=self.prefix)
            )
        setting = replace_secrets(json.loads(path.read_bytes()), lambda name, _: secrets(name))
        return self.connect(TypeAdapter(WarehouseSetting).validate_python(setting))

    def remember(self, warehouse: Any) -> None:
        """As the project wrote it, with its secrets by name."""
        replace_file(self.datasets / "warehouse.json", json.dumps(warehouse).encode())

    def connect(self, setting: WarehouseSetting, *, locked: bool = False) -> Warehouse:
        if setting is None:
            return Embedded(self.prefix, self.datasets, sweeps=locked)
        if isinstance(setting, PostgresWarehouse):
            from duto_medallion.warehouses.postgres import Postgres

            return Postgres(self.prefix, setting.dsn)
        if find_spec("snowflake") is None:
            raise MedallionError(
                tr("the Snowflake warehouse needs its driver. Install it with: pip install 'duto[snowflake]'")
            )
        from duto_medallion.warehouses.snowflake import Snowflake

        return Snowflake(self.prefix, setting)
