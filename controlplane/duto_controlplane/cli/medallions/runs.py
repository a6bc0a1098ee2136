"""Defines the commands that run medallion projects and show their runs."""

import json
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import BaseModel
from typer import Argument, Option

from duto_controlplane.cli.arguments import AsJson, Limit
from duto_controlplane.cli.client import Client
from duto_controlplane.cli.help import App
from duto_controlplane.cli.medallions.projects import PROJECTS, ProjectName, Target
from duto_controlplane.cli.output import console, format_time, say, show_json, show_list, show_warning, table
from duto_controlplane.documents.files import medallion_file
from duto_controlplane.errors import ApiError
from duto_i18n import tr

_STYLES = {"succeeded": "green", "failed": "red", "blocked": "yellow"}
_TASK_FIELDS = ("name", "state", "reason", "rows", "rejected_rows")
app = App()

Detach = Annotated[
    bool, Option("--detach", help=tr("Print the run's id and exit, without waiting. This needs a project's name."))
]


@app.command(
    help=tr(
        "Run a project: ingest its sources, and build its tables and dashboard.\n\n"
        "A file runs on this machine without a server. It reads each secret from a variable like DUTO_SECRET_NAME, "
        "or else from the store in DUTO_HOME. A name runs the published version on the server. The exit code is 1 "
        "if the run fails."
    )
)
def run(target: Target, detach: Detach = False, as_json: AsJson = False) -> None:
    _start(target, {}, detach, as_json)


@app.command(help=tr("Ingest one source into its Bronze table, and build nothing else."))
def ingest(
    target: Target,
    source: Annotated[str, Argument(metavar="SOURCE", help=tr("The source's Bronze table, like tb_vendas."))],
    detach: Detach = False,
    as_json: AsJson = False,
) -> None:
    _start(target, {"source": source}, detach, as_json)


@app.command(help=tr("Run a project, and load its incremental sources again. No row is duplicated."))
def backfill(
    target: Target,
    since: Annotated[
        str,
        Option(
            metavar="VALUE",
            help=tr("Load from this value of the sources' cursor column."),
            show_default=tr("the beginning"),
        ),
    ] = "",
    source: Annotated[
        str | None, Option(metavar="SOURCE", help=tr("Load only this Bronze table, and build nothing downstream."))
    ] = None,
    detach: Detach = False,
    as_json: AsJson = False,
) -> None:
    _start(target, {"backfill": since, "source": source}, detach, as_json)


@app.command(help=tr("Run a failed run again, from the tasks that failed."))
def retry(
    target: Target,
    run: Annotated[
        str, Argument(metavar="RUN", help=tr("The failed run's id."), show_default=tr("the last run"))
    ] = "last",
    detach: Detach = False,
    as_json: AsJson = False,
) -> None:
    _start(target, {"retry_of": run}, detach, as_json)


@app.command(help=tr("Stop a run on the server, or take it out of the queue. The last good marts stay."))
def cancel(
    name: ProjectName,
    run: Annotated[str, Argument(metavar="RUN", help=tr("The run's id, as `duto medallion runs` lists it."))],
) -> None:
    Client.configured().call("POST", PROJECTS.route(name, "runs", run, "cancel"))
    say(tr("Cancelled run {run}.", run=run))


@app.command(help=tr("List a project's runs on the server, newest first, or follow one run."))
def runs(
    name: ProjectName,
    run: Annotated[
        str | None, Argument(metavar="RUN", help=tr("The id of a run to show, and to follow until it ends."))
    ] = None,
    limit: Limit = 20,
    as_json: AsJson = False,
) -> None:
    client = Client.configured()
    if run is not None:
        ended = follow_run(client, name, run, as_json)
        (show_json if as_json else _show_run)(ended)
        return
    items = list(islice(client.items(PROJECTS.route(name, "runs"), limit=min(limit, 100)), limit))
    columns = [tr("run"), tr("started"), tr("trigger"), tr("version"), tr("state"), tr("seconds"), tr("reason")]
    show_list(items, as_json, columns, map(_run_row, items), tr("{name} has not run.", name=name))


@contextmanager
def as_api_errors() -> Iterator[None]:
    """Raises the engine's errors as `ApiError`, so that the CLI prints them as it prints a server's."""
    from duto_medallion.base.errors import MedallionError

    try:
        yield
    except MedallionError as error:
        raise ApiError(str(error)) from None


def follow_run(client: Client, name: str, run: str, to_stderr: bool) -> dict[str, Any]:
    """Prints a run's steps as they happen, and returns the run once it has ended."""
    for kind, data in client.events(PROJECTS.route(name, "runs", run, "events")):
        if kind == "step":
            _show_event(data, to_stderr)
    return dict(data)


def _start(target: str, request: dict[str, Any], detach: bool, as_json: bool) -> None:
    name, document = PROJECTS.resolve(target)
    if document is not None:
        if detach:
            raise ApiError(
                tr("a file runs in this process. To detach, publish it and run it by its name, {name}", name=name)
            )
        ended = _run_locally(document, medallion_file(Path(target)), request, as_json)
    else:
        client = Client.configured()
        queued = client.call("POST", PROJECTS.route(name, "runs"), request)
        if detach:
            print(json.dumps(queued, indent=2) if as_json else queued["id"])
            return
        heading = tr(
            "Run {run} of version {version}. Ctrl-C leaves it running.", run=queued["id"], version=queued["version"]
        )
        say(heading, "dim", error=as_json)
        ended = follow_run(client, name, queued["id"], as_json)
    if as_json:
        show_json(_json_summary(ended))
    else:
        _show_run(ended)
    raise typer.Exit(0 if ended["state"] == "succeeded" else 1)


def _run_locally(document: dict[str, Any], file: Path, request: dict[str, Any], as_json: bool) -> dict[str, Any]:
    from duto_controlplane.cli.medallions.local import LocalProjects
    from duto_controlplane.medallions.run_request import RunRequest

    with as_api_errors(), _interruptible() as raise_if_interrupted:

        def on_event(event: BaseModel) -> None:
            raise_if_interrupted()
            _show_event(event.model_dump(mode="json"), as_json)

        return LocalProjects().run(document, file, RunRequest(**request), on_event).model_dump(mode="json")


@contextmanager
def _interruptible() -> Iterator[Callable[[], None]]:
    """Yields a function that raises an earlier interrupt again, since DuckDB turns it into one task's error."""
    received: list[int] = []

    def raise_if_interrupted() -> None:
        if received:
            raise KeyboardInterrupt

    def on_signal(number: int, _: object) -> None:
        received.append(number)
        raise_if_interrupted()

    previous_handlers = {number: signal.signal(number, on_signal) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield raise_if_interrupted
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def _json_summary(run: dict[str, Any]) -> dict[str, Any]:
    """Returns what `--json` prints. A failure that belongs to no task, such as the dashboard's, becomes a warning."""
    tasks = [{name: task[name] for name in _TASK_FIELDS} for task in run["tasks"]]
    failed_outside_tasks = run["reason"] and not any(task["reason"] for task in tasks)
    warnings = [run["reason"], *run["warnings"]] if failed_outside_tasks else run["warnings"]
    return {"state": run["state"], "tasks": tasks, "warnings": warnings}


def _run_row(run: dict[str, Any]) -> list[object]:
    started = format_time(run["started_at"])
    return [run["id"], started, run["trigger"], run["version"], run["state"], run["seconds"], run["reason"]]


def _show_event(event: dict[str, Any], to_stderr: bool) -> None:
    state, task = event["state"], event["task"]
    if task is None and state == "running":
        say(event["step"], "bold", error=to_stderr)
    elif task or event["message"] or (event["step"], state) == ("publish", "succeeded"):
        activity = (event["source_step"] or state) if state == "running" else state
        line = ": ".join(filter(None, [f"{task or event['step']} {activity}", event["message"]]))
        say(f"  {line}", _STYLES.get(state, "dim"), error=to_stderr)


def _show_run(run: dict[str, Any]) -> None:
    if run["tasks"]:
        rows = ([task[name] for name in ("name", "state", "rows", "rejected_rows", "reason")] for task in run["tasks"])
        console().print("", table([tr("task"), tr("state"), tr("rows"), tr("rejected"), tr("reason")], rows))
    for warning in run["warnings"]:
        show_warning(warning)
    if run["reason"]:
        summary = tr("Run {run} {state}: {reason}", run=run["id"], state=run["state"], reason=run["reason"])
    else:
        summary = tr("Run {run} {state} in {seconds:.1f} s.", run=run["id"], state=run["state"], seconds=run["seconds"])
    say(summary, f"bold {_STYLES[run['state']]}")  # verbatim
