"""Projects on this machine, with no server."""

import os
import re
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Any

from duto_controlplane.cli.client import Client
from duto_controlplane.cli.medallions.crash_notifier import witnessed
from duto_controlplane.config.home import Home, read_line
from duto_controlplane.config.settings import ServerSettings
from duto_controlplane.errors import ApiError
from duto_controlplane.medallions.aborted_runs import close, never_began
from duto_controlplane.medallions.alerts import alert
from duto_controlplane.medallions.hosting import guards, topics
from duto_controlplane.medallions.results import Results
from duto_controlplane.medallions.review import review
from duto_controlplane.medallions.run_request import RunRequest
from duto_deploy.broker import saved_client_settings
from duto_i18n import tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.run.entry import run_project
from duto_medallion.state.context import Host
from duto_medallion.state.runs import Event, Run, Runs
from duto_medallion.warehouses.workspace import Workspace
from duto_runtime.secrets.redaction import replace_secrets


class Local:
    def __init__(self) -> None:
        self._settings = ServerSettings.read()
        self.home = Home(self._settings.home)
        self.secret = cache(self._secret)

    def host(self, document: dict[str, Any], file: Path) -> Host:
        self.home.make()
        return Host(
            root=self.home.medallion,
            files=file.resolve().parent,
            secrets=self.secret,
            kafka=self._kafka() if topics(document) else None,
            guards=guards(self._settings),
        )

    def run(self, document: dict[str, Any], file: Path, asked: RunRequest, listen: Callable[[Event], None]) -> Run:
        """An interrupt, or a cause that keeps it from beginning, is a failed run too."""
        project, host = review(document).sound(), self.host(document, file)
        runs = Runs(Workspace(host.root, project.prefix), project.name)
        request = asked.request(project, runs)
        url = replace_secrets(document.get("on_failure"), lambda name, _: self.secret(name))
        with witnessed(url, host.root, project.workspace, project.name, request.id) if url else nullcontext():
            try:
                run = run_project(document, host, request, listen)
            except (MedallionError, KeyboardInterrupt) as error:
                run = runs.find(request.id) or never_began(request.id, project.name, project.workspace)
                close(runs, run, str(error) or tr("the run was interrupted"))
            if url and run.state == "failed" and (trouble := alert(url, run)):
                run.warnings.append(trouble)
                runs.save(run)
        return run

    def results(self, document: dict[str, Any]) -> Results:
        project = review(document).sound()
        return Results(Workspace(self.home.medallion, project.prefix), project.name, self.secret)

    def _secret(self, name: str) -> str:
        variable = f"DUTO_SECRET_{re.sub(r'[^A-Z0-9]', '_', name.upper())}"
        if value := os.environ.get(variable) or self._stored(name):
            return value
        raise MedallionError(
            tr(
                'secret "{name}" does not exist. Set the variable {variable}, or: duto secret set {name}',
                name=name,
                variable=variable,
            )
        )

    def _stored(self, name: str) -> str | None:
        settings = self._settings
        key = settings.master_key.get_secret_value().strip() if settings.master_key else read_line(self.home.master_key)
        if key is None or not (settings.database or self.home.database.exists()):
            return None
        from duto_controlplane.store.database import sqlite_url
        from duto_controlplane.store.secrets import read_secret

        url = settings.database.get_secret_value() if settings.database else sqlite_url(self.home.database)
        try:
            return read_secret(url, key, name)
        except ApiError as refusal:
            raise MedallionError(str(refusal)) from None

    def _kafka(self) -> dict[str, str] | None:
        if self._settings.kafka:
            return self._settings.own_cluster()
        with suppress(ApiError):
            if self.home.is_served():
                servers = Client.configured().call("GET", "/platform")["kafka"]["bootstrap_servers"]
                if (bundled := saved_client_settings(self.home.kafka)).get("bootstrap.servers") == servers:
                    return bundled
                return self._settings.own_cluster() | {"bootstrap.servers": servers}
        return None
