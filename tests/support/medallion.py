"""Runs medallion projects in the test's own process, on any of the three warehouses."""

import uuid

import sqlglot
import yaml

from duto_medallion.base.errors import MedallionError
from duto_medallion.base.tables import LAYERS
from duto_medallion.run.project_run import RunOptions, run_project
from duto_medallion.state.context import Host
from duto_medallion.warehouses.workspace import Workspace


class Medallion:
    """Runs projects in one workspace. `host` holds further fields of its `Host`."""

    def __init__(self, folder, warehouse=None, secrets=None):
        self.files, self.root = folder / "files", folder / "root"
        self.files.mkdir(parents=True)
        self.prefix = f"w{uuid.uuid4().hex[:10]}"
        self.workspace = Workspace(self.root, self.prefix)
        self.warehouse, self.secrets, self.host = warehouse, dict(secrets or {}), {}

    def write(self, name, content):
        path = self.files / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def document(self, tasks, **project):
        """Returns a project document. `tasks` is a list, or YAML."""
        tasks = yaml.safe_load(tasks) if isinstance(tasks, str) else tasks
        return {"name": "test", "workspace": self.prefix, "warehouse": self.warehouse, "tasks": tasks} | project

    def run(self, tasks, request=None, listen=lambda event: None, **project):
        """Runs the tasks. `request` is a dict of a `RunOptions`'s fields."""
        host = Host(root=self.root, files=self.files, secrets=self.secret, **self.host)
        return run_project(self.document(tasks, **project), host, RunOptions(**request or {}), listen)

    def succeed(self, tasks, request=None, **project):
        """Runs the tasks, checks that they succeed, and returns them by name."""
        run = self.run(tasks, request, **project)
        assert run.state == "succeeded", run.reason
        return {task.name: task for task in run.tasks}

    def failure(self, tasks, request=None, **project):
        """Runs the tasks, and returns the reason of the first one that failed."""
        run = self.run(tasks, request, **project)
        assert run.state == "failed"
        return next((task.reason for task in run.tasks if task.state == "failed"), run.reason)

    def open(self):
        return self.workspace.open(self.secret)

    def rows(self, sql):
        """Runs a query. Name tables like silver.vendas, and rejected rows like silver._rejected_vendas."""
        query = sqlglot.parse_one(sql, dialect="duckdb")
        for table in query.find_all(sqlglot.exp.Table):
            if table.db in LAYERS:
                table.set("db", sqlglot.exp.to_identifier(f"{self.prefix}_{table.db}"))
        with self.open() as warehouse:
            return warehouse.fetch(query).rows

    def entry(self, table):
        with self.open() as warehouse:
            return warehouse.catalog.tables[table]

    def secret(self, name):
        if name not in self.secrets:
            raise MedallionError(f'secret "{name}" does not exist')
        return self.secrets[name]
