"""Runs a project's file, and reads its results, on this machine without a server."""

import os
import re
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Any

from duto_controlplane.cli.client import Client
from duto_controlplane.cli.medallions.crash_notifier import notifying_on_crash
from duto_controlplane.config.home import Home, read_line
from duto_controlplane.config.settings import ServerSettings
from duto_controlplane.errors import ApiError
from duto_controlplane.medallions.aborted_runs import fail_run, unstarted_run
from duto_controlplane.medallions.alerts import send_alert
from duto_controlplane.medallions.hosting import operator_guards, source_topics
from duto_controlplane.medallions.results import ProjectResults
from duto_controlplane.medallions.run_request import RunRequest
from duto_controlplane.medallions.validation import validate_document
from duto_deploy.broker import saved_client_settings
from duto_i18n import plain, tr
from duto_medallion.base.errors import MedallionError
from duto_medallion.run.project_run import run_project
from duto_medallion.state.context import Host
from duto_medallion.state.runs import Event, Run, RunStore
from duto_medallion.warehouses.workspace import Workspace
from duto_runtime.secrets.redaction import replace_secrets


class LocalProjects:
    """Works on the medallion data in this machine's home."""

    def __init__(self) -> None:
        self._settings = ServerSettings.read()
        self.home = Home(self._settings.home)
        self.secret = cache(self._read_secret)

    def host(self, document: dict[str, Any], file: Path) -> Host:
        self.home.make()
        return Host(
            root=self.home.medallion,
            files=file.resolve().parent,
            secrets=self.secret,
            kafka=self._kafka_settings() if source_topics(document) else None,
            guards=operator_guards(self._settings),
        )

    def run(
        self, document: dict[str, Any], file: Path, run_request: RunRequest, on_event: Callable[[Event], None]
    ) -> Run:
        """Runs the project. An interrupt, or an error that keeps the run from starting, gives a failed run too."""
        project = validate_document(document).require_valid()
        host = self.host(document, file)
        runs = RunStore(Workspace(host.root, project.prefix), project.name)
        request = run_request.resolve(project, runs)
        url = replace_secrets(document.get("on_failure"), lambda name, _: self.secret(name))
        with notifying_on_crash(url, host.root, project.workspace, project.name, request.id) if url else nullcontext():
            try:
                run = run_project(document, host, request, on_event)
            except (MedallionError, KeyboardInterrupt) as error:
                run = runs.find(request.id) or unstarted_run(request.id, project.name, project.workspace)
                fail_run(runs, run, str(error) or tr("the run was interrupted"))
            if url and run.state == "failed" and (warning := send_alert(url, run)):
                run.warnings.append(plain(warning))
                runs.save(run)
        return run

    def results(self, document: dict[str, Any]) -> ProjectResults:
        project = validate_document(document).require_valid()
        return ProjectResults(Workspace(self.home.medallion, project.prefix), project.name, self.secret)

    def _read_secret(self, name: str) -> str:
        """Reads a secret from its environment variable, or else from the home's store."""
        variable = f"DUTO_SECRET_{re.sub(r'[^A-Z0-9]', '_', name.upper())}"
        if value := os.environ.get(variable) or self._read_stored_secret(name):
            return value
        raise MedallionError(
            tr(
                'secret "{name}" does not exist. Set the variable {variable}, or run: duto secret set {name}',
                name=name,
                variable=variable,
            )
        )

    def _read_stored_secret(self, name: str) -> str | None:
        settings = self._settings
        key = settings.master_key.get_secret_value().strip() if settings.master_key else read_line(self.home.master_key)
        if key is None or not (settings.database or self.home.database.exists()):
            return None
        from duto_controlplane.store.database import sqlite_url
        from duto_controlplane.store.secrets import read_secret

        url = settings.database.get_secret_value() if settings.database else sqlite_url(self.home.database)
        try:
            return read_secret(url, key, name)
        except ApiError as error:
            raise MedallionError(str(error)) from None

    def _kafka_settings(self) -> dict[str, str] | None:
        """Returns the client settings of the configured Kafka, or else of the one that the home's server uses."""
        if self._settings.kafka:
            return self._settings.kafka_client_settings()
        with suppress(ApiError):
            if self.home.is_served():
                servers = Client.configured().call("GET", "/platform")["kafka"]["bootstrap_servers"]
                if (bundled := saved_client_settings(self.home.kafka)).get("bootstrap.servers") == servers:
                    return bundled
                return self._settings.kafka_client_settings() | {"bootstrap.servers": servers}
        return None
