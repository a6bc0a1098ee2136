"""Stores datasets as immutable Parquet files, with a manifest that names the current ones.

A DuckDB database file would lock its readers out during a run. Here a commit replaces the manifest, and a reader keeps
the files of the manifest that it opened.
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
from duto_medallion.warehouses import duckdb_engine
from duto_medallion.warehouses.base import Change, Rows, Warehouse, cast_to_shape, select_all

_MAX_PARTS = 64
"""The number of files at which a table is compacted into one."""


class _Manifest(msgspec.Struct):
    """Names the current files of each table, beside the catalog. Replacing it is the commit."""

    catalog: msgspec.Raw = msgspec.Raw(b"{}")
    parts: dict[str, list[str]] = {}
    """The Parquet files of each table."""


class EmbeddedDuckDb(Warehouse):
    """Runs SQL in an in-process DuckDB, over views of the Parquet files."""

    dialect = "duckdb"

    def __init__(self, prefix: str, folder: Path, *, removes_unused: bool) -> None:
        """Opens the datasets.

        Set `removes_unused`, which deletes unused files at closing, only under the workspace's lock.
        """
        super().__init__(prefix)
        self._folder, self._parts, self._removes_unused = folder, folder / "parts", removes_unused
        self._parts.mkdir(parents=True, exist_ok=True)
        self._staged: dict[str, list[str]] = {}
        self._view_parts: dict[str, list[str]] = {}
        with ExitStack() as resources:
            self._readers_lock = resources.enter_context((folder / "readers").open("a"))
            fcntl.flock(self._readers_lock, fcntl.LOCK_SH)
            spill = resources.enter_context(tempfile.TemporaryDirectory(prefix="spill-", dir=folder))
            self._spill = Path(spill)
            self._connection = resources.enter_context(duckdb_engine.connect(self._spill, [self._parts]))
            for layer in LAYERS:
                self._run(exp.Create(this=exp.Table(db=exp.to_identifier(f"{prefix}_{layer}")), kind="SCHEMA"))
            self._use_manifest(self._read_manifest())
            self._resources = resources.pop_all()

    def fetch(self, query: exp.Query) -> Rows:
        with duckdb_engine.converting_errors():
            result = self._connection.execute(self._prepare_sql(query))
            return Rows([each[0] for each in result.description], result.fetchall())

    def stage(self, query: exp.Query, shape: Shape) -> Relation:
        part = self._new_part()
        with duckdb_engine.converting_errors():
            self._connection.execute(
                f"COPY ({self._prepare_sql(cast_to_shape(query, shape))}) TO {_literal(part)} (FORMAT parquet)"
            )
        return self._stage_parts([part], shape)

    def stage_files(self, files: Sequence[Path], shape: Shape) -> Relation:
        return self._stage_parts([Path(shutil.move(file, self._new_part())) for file in files], shape)

    def discard(self, staged: Relation) -> None:
        for part in self._staged.pop(staged.table.name, ()):
            (self._parts / part).unlink()

    def commit(self, changes: Mapping[Table, Change], edit: Callable[[Catalog], None]) -> None:
        parts = {str(table): self._parts_after(table, change) for table, change in changes.items()}
        # The files must be on the disk before the manifest names them.
        for path in [*(self._parts / part for each in parts.values() for part in each), self._parts]:
            sync(path)
        with FileLock(self._folder / "manifest.lock"):
            manifest = self._read_manifest()
            catalog = Catalog.decode(bytes(manifest.catalog))
            edit(catalog)
            kept = {table: each for table, each in (manifest.parts | parts).items() if table in catalog.tables}
            manifest = _Manifest(msgspec.Raw(msgspec.json.encode(catalog, enc_hook=plain)), kept)
            replace_file(self._folder / "manifest.json", msgspec.json.encode(manifest))
        for change in changes.values():
            self._staged.pop(change.new.table.name, None)
        self._use_manifest(manifest)

    def size(self, table: Table) -> int:
        return sum((self._parts / part).stat().st_size for part in self._current_parts.get(str(table), ()))

    def interrupt(self) -> None:
        self._connection.interrupt()

    def close(self) -> None:
        with self._resources:
            if self._removes_unused:
                self._remove_unused_files()

    def _remove_unused_files(self) -> None:
        """Deletes the files that no table uses, unless a reader is open.

        A reader that opens later needs none of the files that were unused before it, so a brief lock is enough.
        """
        with suppress(BlockingIOError):
            files = list(self._parts.iterdir())
            spills = set(self._folder.glob("spill-*")) - {self._spill}
            fcntl.flock(self._readers_lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            fcntl.flock(self._readers_lock, fcntl.LOCK_UN)
            current = {part for parts in self._read_manifest().parts.values() for part in parts}
            for path in files:
                if path.name not in current:
                    path.unlink(missing_ok=True)
            for spill in spills:
                shutil.rmtree(spill, ignore_errors=True)

    def _parts_after(self, table: Table, change: Change) -> list[str]:
        """Returns the files that the table consists of after the change."""
        new, old = change.new, self._current_parts.get(str(table))
        if change.keep is None or old is None:
            return self._staged[new.table.name]
        before = self.relation(table)
        keeps_every_row = change.keep == exp.true()
        has_same_columns = before.shape.names == new.shape.names
        if keeps_every_row and has_same_columns and len(old) < _MAX_PARTS:
            return (old + self._staged[new.table.name]) if new.rows else old
        # Otherwise the kept rows and the new ones are rewritten as one file.
        columns = [
            exp.column(name, quoted=True) if before.shape.find(name) else exp.Literal.string("").as_(name, quoted=True)
            for name in new.shape.names
        ]
        kept = exp.select(*columns).from_(before.table).where(change.keep.copy())
        merged = self.stage(kept.union(select_all(new.table, new.shape.names), distinct=False), new.shape)
        return self._staged.pop(merged.table.name)

    def _read_manifest(self) -> _Manifest:
        path = self._folder / "manifest.json"
        return msgspec.json.decode(path.read_bytes(), type=_Manifest) if path.exists() else _Manifest()

    def _use_manifest(self, manifest: _Manifest) -> None:
        self.catalog, self._current_parts = Catalog.decode(bytes(manifest.catalog)), manifest.parts

    def _prepare_sql(self, query: exp.Query) -> str:
        """Renders a query, after creating the views that it reads.

        Creating all views would open every table's files.
        """
        for read in query.find_all(exp.Table):
            name = f"{read.db.removeprefix(f'{self.prefix}_')}:{read.name}"
            if (parts := self._current_parts.get(name)) and parts != self._view_parts.get(name):
                self._create_view(Table.parse(name).qualified(self.prefix), parts)
                self._view_parts[name] = parts
        return render(query, self.dialect)

    def _stage_parts(self, files: list[Path], shape: Shape) -> Relation:
        table = exp.table_(f"staged_{uuid.uuid4().hex}")
        self._staged[table.name] = [file.name for file in files]
        self._create_view(table, self._staged[table.name])
        return Relation(table, shape, self.count(table))

    def _create_view(self, table: exp.Table, parts: list[str]) -> None:
        files = ", ".join(_literal(self._parts / part) for part in parts)
        query = f"SELECT * FROM read_parquet([{files}], hive_partitioning = false)"
        with duckdb_engine.converting_errors():
            self._connection.execute(f"CREATE OR REPLACE VIEW {render(table, self.dialect)} AS {query}")

    def _run(self, statement: exp.Expr) -> None:
        self._connection.execute(render(statement, self.dialect))

    def _new_part(self) -> Path:
        return self._parts / f"{uuid.uuid4().hex}.parquet"


def _literal(path: Path) -> str:
    return exp.Literal.string(str(path)).sql("duckdb")
