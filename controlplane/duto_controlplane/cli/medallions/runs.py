"""The commands that run projects, and show their runs."""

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

from duto_controlplane.cli.arguments import Limit
from duto_controlplane.cli.client import Client
from duto_controlplane.cli.medallions.projects import PROJECTS, Name, Target
from duto_controlplane.cli.output import AsJson, console, moment, say, show_json, show_list, table
from duto_controlplane.documents.files import medallion_file
from duto_controlplane.errors import ApiError
from duto_i18n import tr

_PANEL = "Run"
_STYLES = {"succeeded": "green", "failed": "red", "blocked": "yellow"}
_OF_A_TASK = ("name", "state", "reason", "rows", "rejected_rows")
app = typer.Typer()

RunId = Annotated[str, Argument(metavar="RUN", help=tr("The run's id."))]
Detach = Annotated[bool, Option("--detach", help=tr("On a server: print the run's id, and do not wait."))]


@app.command(rich_help_panel=_PANEL)
def run(target: Target, detach: Detach = False, as_json: AsJson = False) -> None:
    """Run a file here, with no server, or a project's published version on the server."""
    _start(target, {}, detach, as_json)


@app.command(rich_help_panel=_PANEL)
def ingest(
    target: Target,
    source: Annotated[str, Argument(help=tr("A Bronze, like tb_vendas."))],
    detach: Detach = False,
    as_json: AsJson = False,
) -> None:
    """Ingest one source into its Bronze, and run nothing else."""
    _start(target, {"source": source}, detach, as_json)


@app.command(rich_help_panel=_PANEL)
def backfill(
    target: Target,
    since: Annotated[str, Option(help=tr("A value of the sources' cursor."), show_default=tr("the beginning"))] = "",
    source: Annotated[str | None, Option(help=tr("Only this Bronze, and nothing after it."))] = None,
    detach: Detach = False,
    as_json: AsJson = False,
) -> None:
    """Run, loading incremental sources again. No row is duplicated."""
    _start(target, {"backfill": since, "source": source}, detach, as_json)


@app.command(rich_help_panel=_PANEL)
def retry(
    target: Target,
    run: Annotated[str, Argument(metavar="[RUN]", help=tr("A failed run."), show_default=tr("the last"))] = "last",
    detach: Detach = False,
    as_json: AsJson = False,
) -> None:
    """Run a failed run again, from the tasks that failed."""
    _start(target, {"retry_of": run}, detach, as_json)


@app.command(rich_help_panel=_PANEL)
def cancel(name: Name, run: RunId) -> None:
    """Stop a run on the server, or take it out of the queue. The last good marts stay."""
    Client.configured().call("POST", PROJECTS.route(name, "runs", run, "cancel"))
    say(tr("Cancelled run {run}.", run=run))


@app.command(rich_help_panel=_PANEL)
def runs(
    name: Name,
    run: Annotated[str | None, Argument(metavar="[RUN]", help=tr("Show this one, and follow it to its end."))] = None,
    limit: Limit = 20,
    as_json: AsJson = False,
) -> None:
    """List a project's runs on the server, newest first."""
    client = Client.configured()
    if run is not None:
        ended = follow(client, name, run, as_json)
        (show_json if as_json else _show_run)(ended)
        return
    items = list(islice(client.items(PROJECTS.route(name, "runs"), limit=min(limit, 100)), limit))
    rows = (
        (r["id"], moment(r["started_at"]), r["trigger"], r["version"], r["state"], r["seconds"], r["reason"])
        for r in items
    )
    columns = ["run", "started", "trigger", "version", "state", "seconds", "reason"]
    show_list(items, as_json, columns, rows, tr("{name} has not run.", name=name))


@contextmanager
def refusing() -> Iterator[None]:
    from duto_medallion.base.errors import MedallionError

    try:
        yield
    except MedallionError as error:
        raise ApiError(str(error)) from None


def _start(target: str, asked: dict[str, Any], detach: bool, as_json: bool) -> None:
    name, document = PROJECTS.resolve(target)
    if document is not None:
        if detach:
            raise ApiError(
                tr("a file runs in this process. To detach, publish it and run it by its name, {name}", name=name)
            )
        ended = _run_here(document, medallion_file(Path(target)), asked, as_json)
    else:
        client = Client.configured()
        queued = client.call("POST", PROJECTS.route(name, "runs"), asked)
        if detach:
            print(json.dumps(queued, indent=2) if as_json else queued["id"])
            return
        say(f"Run {queued['id']} of version {queued['version']}. Ctrl-C leaves it running.", "dim", error=as_json)
        ended = follow(client, name, queued["id"], as_json)
    if as_json:
        show_json(_outcome(ended))
    else:
        _show_run(ended)
    raise typer.Exit(0 if ended["state"] == "succeeded" else 1)


def _run_here(document: dict[str, Any], file: Path, asked: dict[str, Any], as_json: bool) -> dict[str, Any]:
    from duto_controlplane.cli.medallions.local import Local
    from duto_controlplane.medallions.run_request import RunRequest

    with refusing(), _interruptible() as check:

        def listen(event: BaseModel) -> None:
            check()
            _show_event(event.model_dump(mode="json"), as_json)

        return Local().run(document, file, RunRequest(**asked), listen).model_dump(mode="json")


@contextmanager
def _interruptible() -> Iterator[Callable[[], None]]:
    """DuckDB turns an interrupt into one task's error, so this yields a check that raises it again."""
    came: list[int] = []

    def check() -> None:
        if came:
            raise KeyboardInterrupt

    def interrupt(number: int, _: object) -> None:
        came.append(number)
        check()

    before = {number: signal.signal(number, interrupt) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield check
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def follow(client: Client, name: str, run: str, to_stderr: bool) -> dict[str, Any]:
    """Print its steps as they come, and give the run once it has ended."""
    for kind, data in client.events(PROJECTS.route(name, "runs", run, "events")):
        if kind == "step":
            _show_event(data, to_stderr)
    return dict(data)


def _outcome(run: dict[str, Any]) -> dict[str, Any]:
    """A reason that no task has, such as the dashboard's, is among the warnings."""
    tasks = [{name: task[name] for name in _OF_A_TASK} for task in run["tasks"]]
    unsaid = [run["reason"]] if run["reason"] and not any(task["reason"] for task in tasks) else []
    return {"state": run["state"], "tasks": tasks, "warnings": unsaid + run["warnings"]}


def _show_event(event: dict[str, Any], to_stderr: bool) -> None:
    state, task = event["state"], event["task"]
    if task is None and state == "running":
        say(event["step"], "bold", error=to_stderr)
    elif task or event["message"] or (event["step"], state) == ("publish", "succeeded"):
        doing = (event["source_step"] or state) if state == "running" else state
        line = ": ".join(filter(None, [f"{task or event['step']} {doing}", event["message"]]))
        say(f"  {line}", _STYLES.get(state, "dim"), error=to_stderr)


def _show_run(run: dict[str, Any]) -> None:
    if run["tasks"]:
        rows = ([task[name] for name in ("name", "state", "rows", "rejected_rows", "reason")] for task in run["tasks"])
        console().print("", table(["task", "state", "rows", "rejected", "reason"], rows))
    for warning in run["warnings"]:
        say(f"warning: {warning}", "yellow")
    ending = f": {run['reason']}" if run["reason"] else f" in {run['seconds']:.1f} s."
    say(f"Run {run['id']} {run['state']}{ending}", f"bold {_STYLES[run['state']]}")
