"""The commands that try Transforms before they are published."""

from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer
from typer import Argument, Option

from duto_controlplane.cli.client import Client, route
from duto_controlplane.cli.output import AsJson, say, show_json
from duto_controlplane.cli.pipelines import Target, named, resolve
from duto_controlplane.cli.trial_reports import show_report, show_saved, show_trial
from duto_controlplane.documents.files import pipeline_file, read_pipeline
from duto_controlplane.documents.parsing import MAX_BYTES
from duto_controlplane.errors import ApiError
from duto_controlplane.trials.message_files import read_messages
from duto_controlplane.trials.models import DEFAULT_MESSAGES, MAX_MESSAGES, Trial
from duto_i18n import tr

_PANEL = "Publish"
app = typer.Typer()


@app.command("try", rich_help_panel=_PANEL)
def try_(
    target: Target,
    cases: Annotated[Path | None, Argument(help=tr("With --save, the file."), show_default="STEM.test.yaml")] = None,
    file: Annotated[Path | None, Option(help=tr("Try the messages of this NDJSON or JSON file."))] = None,
    dead_letters: Annotated[
        bool, Option("--dead-letters", help=tr("Try the Transforms' oldest dead letters."))
    ] = False,
    topic: Annotated[
        str | None, Option(help=tr("Where messages are read or enter, like n2 or n1-dbo-pedidos."))
    ] = None,
    limit: Annotated[
        int | None,
        Option(
            "--limit",
            "-n",
            min=1,
            max=MAX_MESSAGES,
            help=tr("How many messages."),
            show_default=tr(
                "{default_messages}, or {max_messages} of a file",
                default_messages=DEFAULT_MESSAGES,
                max_messages=MAX_MESSAGES,
            ),
        ),
    ] = None,
    ignore: Annotated[list[str] | None, Option(help=tr("A part not to compare, like value.updated_at."))] = None,
    save: Annotated[bool, Option("--save", help=tr("Add the draft's results to the cases of `duto test`."))] = False,
    everything: Annotated[bool, Option("--all", help=tr("Show every message with its results."))] = False,
    as_json: AsJson = False,
) -> None:
    """Run the draft's Transforms on recent messages, and show how the results differ from the published version's.

    It writes to no destination and moves no group. What a function's own code does outside does happen.
    """
    if cases and not save:
        raise ApiError(
            tr(
                "say what {cases} is for: --file {cases} tries its messages, and --save {cases} writes cases",
                cases=cases,
            )
        )
    name, document = resolve(target)
    client, path = Client.configured(), route("pipelines", named(name))
    request: dict[str, Any] = {"document": document, "dead_letters": dead_letters, "topic": topic}
    request |= {"limit": limit or DEFAULT_MESSAGES, "ignore": ignore or [], "messages": None}
    if file:
        room = MAX_BYTES - len(msgspec.json.encode(request))
        request["messages"], has_more = read_messages(file, limit or MAX_MESSAGES, room)
        if has_more:
            say(
                tr("Only the first {count:,} messages of {file} are tried.", count=len(request["messages"]), file=file),
                "yellow",
                error=True,
            )
    reply = client.call("POST", f"{path}/try", request)
    trial = Trial.model_validate(reply)
    if not as_json:
        show_trial(trial, everything=everything)
    if save:
        from duto_controlplane.trials.cases import cases_beside
        from duto_controlplane.trials.saving import save_cases

        cases = cases or cases_beside(pipeline_file(Path(target)) if document else Path(name))[0]
        saved = save_cases(cases, trial, ignore or [], lambda: document or client.call("GET", f"{path}/draft"))
        reply["saved"] = saved.model_dump()
        if not as_json:
            show_saved(saved)
    if as_json:
        show_json(reply)


@app.command("test", rich_help_panel=_PANEL)
def run_cases(
    file: Annotated[Path, Argument(help=tr("A pipeline file, its folder, or the cases file beside it."))],
    cases: Annotated[list[Path] | None, Argument(help=tr("Cases files."), show_default="STEM.test.yaml")] = None,
    as_json: AsJson = False,
) -> None:
    """Run a pipeline's cases through its Transforms. It needs no server and no broker, and fails if a case does."""
    from duto_controlplane.trials.cases import cases_beside, pipeline_beside
    from duto_controlplane.trials.testing import check_cases

    if file.is_file() and file.stem.endswith(".test"):
        file, cases = pipeline_beside(file), [file, *(cases or ())]
    document = read_pipeline(file)
    expected = cases_beside(pipeline_file(file))
    if not (cases := cases or list(filter(Path.is_file, expected))):
        message = f"there are no cases in {expected[0]}. Write that file, or run: duto try {file} --save"
        raise ApiError(message, code="no_cases")
    report = check_cases(document, cases)
    if as_json:
        show_json(report.model_dump())
    else:
        show_report(report)
    raise typer.Exit(0 if report.ok else 1)
