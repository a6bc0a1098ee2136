"""Locates a workspace's folders on disk, and connects to its warehouse."""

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
from duto_medallion.warehouses.embedded import EmbeddedDuckDb
from duto_runtime.secrets.redaction import replace_secrets

SecretLookup = Callable[[str], str]
"""Returns a secret's value by its name. It raises `MedallionError` if there is no such secret."""


@dataclass(frozen=True)
class Workspace:
    """Locates the landings, datasets and runs that the projects of one workspace share."""

    root: Path
    """The absolute folder that all workspaces share."""
    prefix: str

    @classmethod
    def all(cls, root: Path) -> list["Workspace"]:
        """Returns the workspaces in which a project has run."""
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
        """Returns the lock that a run must hold in order to write."""
        return FileLock(self.datasets / "run.lock")

    def open(self, secrets: SecretLookup) -> Warehouse:
        """Opens the warehouse of the last run, for reading and for editing the catalog. It never waits for a run."""
        path = self.datasets / "warehouse.json"
        if not path.exists():
            raise MedallionError(
                tr("nothing has run in the workspace {name}. Run a project of it first", name=self.prefix)
            )
        setting = replace_secrets(json.loads(path.read_bytes()), lambda name, _: secrets(name))
        return self.connect(TypeAdapter(WarehouseSetting).validate_python(setting))

    def save_warehouse_setting(self, warehouse: Any) -> None:
        """Saves the `warehouse` setting for `open`. Pass it as the project wrote it, with secrets only named."""
        replace_file(self.datasets / "warehouse.json", json.dumps(warehouse).encode())

    def connect(self, setting: WarehouseSetting, *, locked: bool = False) -> Warehouse:
        """Connects to a warehouse. `locked` says that the caller holds the workspace's lock."""
        if setting is None:
            return EmbeddedDuckDb(self.prefix, self.datasets, removes_unused=locked)
        if isinstance(setting, PostgresWarehouse):
            from duto_medallion.warehouses.postgres import Postgres

            return Postgres(self.prefix, setting.dsn)
        if find_spec("snowflake") is None:
            raise MedallionError(
                tr("the Snowflake warehouse needs its driver. Install it with: pip install 'duto[snowflake]'")
            )
        from duto_medallion.warehouses.snowflake import Snowflake

        return Snowflake(self.prefix, setting)
