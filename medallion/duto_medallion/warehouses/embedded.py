"""Datasets as Parquet files that never change, and a manifest that names the current ones.

A DuckDB database file would lock its readers out during a run. Here a commit replaces the manifest, and a reader keeps
the files of the one that it opened.
"""

import fcntl
import shutil
import tempfile
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec
from filelock import FileLock
from sqlglot import exp

from duto_i18n import plain
from duto_medallion.base.catalog import Catalog
from duto_medallion.base.disk import replace_file, sync
from duto_medallion.base.tables import LAYERS, Relation, Shape, Table
from duto_medallion.sql.dialects import render
from duto_medallion.warehouses import engine
from duto_medallion.warehouses.base import Change, Rows, Warehouse, select_all, typed

_MOST_PARTS = 64


class _Manifest(msgspec.Struct):
    catalog: msgspec.Raw = msgspec.Raw(b"{}")
    parts: dict[str, list[str]] = {}
    """By table, its files."""


class Embedded(Warehouse):
    dialect = "duckdb"

    def __init__(self, prefix: str, folder: Path, *, sweeps: bool) -> None:
        """Only the holder of the workspace's lock `sweeps`: it removes the files that no table has."""
        super().__init__(prefix)
        self._folder, self._parts, self._sweeps = folder, folder / "parts", sweeps
        self._parts.mkdir(parents=True, exist_ok=True)
        self._staged: dict[str, list[str]] = {}
        self._viewed: dict[str, list[str]] = {}
        with ExitStack() as resources:
            self._readers = resources.enter_context((folder / "readers").open("a"))
            fcntl.flock(self._readers, fcntl.LOCK_SH)
            spill = resources.enter_context(tempfile.TemporaryDirectory(prefix="spill-", dir=folder))
            self._spill = Path(spill)
            self._connection = resources.enter_context(engine.connect(self._spill, [self._parts]))
            for layer in LAYERS:
                self._run(exp.Create(this=exp.Table(db=exp.to_identifier(f"{prefix}_{layer}")), kind="SCHEMA"))
            self._adopt(self._manifest())
            self._resources = resources.pop_all()

    def fetch(self, query: exp.Query) -> Rows:
        with engine.explained():
            result = self._connection.execute(self._sql(query))
            return Rows([each[0] for each in result.description], result.fetchall())

    def stage(self, query: exp.Query, shape: Shape) -> Relation:
        part = self._new_part()
        with engine.explained():
            self._connection.execute(f"COPY ({self._sql(typed(query, shape))}) TO {_literal(part)} (FORMAT parquet)")
        return self._relation([part], shape)

    def stage_files(self, files: Sequence[Path], shape: Shape) -> Relation:
        return self._relation([Path(shutil.move(file, self._new_part())) for file in files], shape)

    def discard(self, staged: Relation) -> None:
        for part in self._staged.pop(staged.table.name, ()):
            (self._parts / part).unlink()

    def commit(self, changes: Mapping[Table, Change], edit: Callable[[Catalog], None]) -> None:
        parts = {str(table): self._parts_after(table, change) for table, change in changes.items()}
        for path in [*(self._parts / part for each in parts.values() for part in each), self._parts]:
            sync(path)
        with FileLock(self._folder / "manifest.lock"):
            manifest = self._manifest()
            edit(catalog := Catalog.decode(bytes(manifest.catalog)))
            kept = {table: each for table, each in (manifest.parts | parts).items() if table in catalog.tables}
            manifest = _Manifest(msgspec.Raw(msgspec.json.encode(catalog, enc_hook=plain)), kept)
            replace_file(self._folder / "manifest.json", msgspec.json.encode(manifest))
        for change in changes.values():
            self._staged.pop(change.new.table.name, None)
        self._adopt(manifest)

    def size(self, table: Table) -> int:
        return sum((self._parts / part).stat().st_size for part in self._current.get(str(table), ()))

    def interrupt(self) -> None:
        self._connection.interrupt()

    def close(self) -> None:
        with self._resources:
            if self._sweeps:
                self._sweep()

    def _sweep(self) -> None:
        """A reader that opens later needs none of the files that were spare before, so an instant's lock is enough."""
        with suppress(BlockingIOError):
            found = list(self._parts.iterdir())
            spills = set(self._folder.glob("spill-*")) - {self._spill}
            fcntl.flock(self._readers, fcntl.LOCK_EX | fcntl.LOCK_NB)
            fcntl.flock(self._readers, fcntl.LOCK_UN)
            current = {part for parts in self._manifest().parts.values() for part in parts}
            for path in found:
                if path.name not in current:
                    path.unlink(missing_ok=True)
            for spill in spills:
                shutil.rmtree(spill, ignore_errors=True)

    def _parts_after(self, table: Table, change: Change) -> list[str]:
        new, old = change.new, self._current.get(str(table))
        if change.keep is None or old is None:
            return self._staged[new.table.name]
        before = self.relation(table)
        if change.keep == exp.true() and before.shape.names == new.shape.names and len(old) < _MOST_PARTS:
            return old + self._staged[new.table.name] if new.rows else old
        columns = [
            exp.column(name, quoted=True) if before.shape.find(name) else exp.Literal.string("").as_(name, quoted=True)
            for name in new.shape.names
        ]
        kept = exp.select(*columns).from_(before.table).where(change.keep.copy())
        whole = self.stage(kept.union(select_all(new.table, new.shape.names), distinct=False), new.shape)
        return self._staged.pop(whole.table.name)

    def _manifest(self) -> _Manifest:
        path = self._folder / "manifest.json"
        return msgspec.json.decode(path.read_bytes(), type=_Manifest) if path.exists() else _Manifest()

    def _adopt(self, manifest: _Manifest) -> None:
        self.catalog, self._current = Catalog.decode(bytes(manifest.catalog)), manifest.parts

    def _sql(self, query: exp.Query) -> str:
        """Makes the views that it reads first. Making them all would cost every reader each table's files."""
        for read in query.find_all(exp.Table):
            name = f"{read.db.removeprefix(f'{self.prefix}_')}:{read.name}"
            if (parts := self._current.get(name)) and parts != self._viewed.get(name):
                self._view(Table.parse(name).qualified(self.prefix), parts)
                self._viewed[name] = parts
        return render(query, self.dialect)

    def _relation(self, files: list[Path], shape: Shape) -> Relation:
        table = exp.table_(f"staged_{uuid.uuid4().hex}")
        self._staged[table.name] = [file.name for file in files]
        self._view(table, self._staged[table.name])
        return Relation(table, shape, self.count(table))

    def _view(self, table: exp.Table, parts: list[str]) -> None:
        files = ", ".join(_literal(self._parts / part) for part in parts)
        query = f"SELECT * FROM read_parquet([{files}], hive_partitioning = false)"
        with engine.explained():
            self._connection.execute(f"CREATE OR REPLACE VIEW {render(table, self.dialect)} AS {query}")

    def _run(self, statement: exp.Expr) -> None:
        self._connection.execute(render(statement, self.dialect))

    def _new_part(self) -> Path:
        return self._parts / f"{uuid.uuid4().hex}.parquet"


def _literal(path: Path) -> str:
    return exp.Literal.string(str(path)).sql("duckdb")
