"""Defines the commands that try and test Transforms before they are published."""

from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer
from typer import Argument, Option

from duto_controlplane.cli.arguments import AsJson
from duto_controlplane.cli.client import Client, route
from duto_controlplane.cli.help import App
from duto_controlplane.cli.output import say, show_json
from duto_controlplane.cli.pipelines import PIPELINES, Target
from duto_controlplane.cli.trial_reports import show_report, show_saved, show_trial
from duto_controlplane.documents.files import pipeline_file, read_pipeline
from duto_controlplane.documents.parsing import MAX_BYTES
from duto_controlplane.errors import ApiError
from duto_controlplane.trials.message_files import read_messages
from duto_controlplane.trials.models import DEFAULT_MESSAGES, MAX_MESSAGES, Trial
from duto_i18n import tr, trn

app = App()
_DEFAULT_CASES = tr("pipeline.test.yaml for pipeline.yaml, in the same folder")


@app.command(
    "try",
    help=tr(
        "Run the draft's Transforms on recent messages, and compare the results with the published version's.\n\n"
        "It writes to no destination and commits no offset. But any side effect of a function's own code, such as "
        "an HTTP call, does happen."
    ),
)
def try_(
    target: Target,
    cases: Annotated[
        Path | None,
        Argument(metavar="CASES", help=tr("The file to which --save adds the cases."), show_default=_DEFAULT_CASES),
    ] = None,
    file: Annotated[
        Path | None, Option(metavar="FILE", help=tr("Try the messages in this NDJSON or JSON file."))
    ] = None,
    dead_letters: Annotated[
        bool, Option("--dead-letters", help=tr("Try the oldest dead letters of the Transforms."))
    ] = False,
    topic: Annotated[
        str | None,
        Option(
            metavar="TOPIC",
            help=tr(
                "The topic that the messages are read from, or that those of --file enter, like n2 or n1-dbo-pedidos."
            ),
        ),
    ] = None,
    limit: Annotated[
        int | None,
        Option(
            "--limit",
            "-n",
            metavar="COUNT",
            min=1,
            max=MAX_MESSAGES,
            help=tr("How many messages to try."),
            show_default=tr("{default:,}, or {most:,} with --file", default=DEFAULT_MESSAGES, most=MAX_MESSAGES),
        ),
    ] = None,
    ignore: Annotated[
        list[str] | None,
        Option(metavar="PATH", help=tr("Do not compare this part of the results, like value.updated_at.")),
    ] = None,
    save: Annotated[
        bool, Option("--save", help=tr("Save the messages and the draft's results as cases for `duto test`."))
    ] = False,
    show_all: Annotated[bool, Option("--all", help=tr("Show every message with its results."))] = False,
    as_json: AsJson = False,
) -> None:
    if cases and not save:
        raise ApiError(
            tr(
                "say what {cases} is for: --file {cases} tries its messages, and --save {cases} writes cases",
                cases=cases,
            )
        )
    name, document = PIPELINES.resolve(target)
    client, path = Client.configured(), route("pipelines", PIPELINES.valid_name(name))
    request: dict[str, Any] = {"document": document, "dead_letters": dead_letters, "topic": topic}
    request |= {"limit": limit or DEFAULT_MESSAGES, "ignore": ignore or [], "messages": None}
    if file:
        bytes_left = MAX_BYTES - len(msgspec.json.encode(request))
        request["messages"], has_more = read_messages(file, limit or MAX_MESSAGES, bytes_left)
        if has_more:
            say(
                trn(
                    "Only the first {count:,} message of {file} is tried.",
                    "Only the first {count:,} messages of {file} are tried.",
                    len(request["messages"]),
                    file=file,
                ),
                "yellow",
                error=True,
            )
    response = client.call("POST", f"{path}/try", request)
    trial = Trial.model_validate(response)
    if not as_json:
        show_trial(trial, show_all=show_all)
    if save:
        from duto_controlplane.trials.cases import cases_beside
        from duto_controlplane.trials.saving import save_cases

        cases = cases or cases_beside(pipeline_file(Path(target)) if document else Path(name))[0]
        saved = save_cases(cases, trial, ignore or [], lambda: document or client.call("GET", f"{path}/draft"))
        response["saved"] = saved.model_dump()
        if not as_json:
            show_saved(saved)
    if as_json:
        show_json(response)


@app.command(
    "test",
    help=tr(
        "Run a pipeline's saved test cases through its Transforms.\n\n"
        "It needs no server and no broker. The exit code is 1 if a case fails, or if there is none."
    ),
)
def run_cases(
    file: Annotated[
        Path, Argument(metavar="FILE", help=tr("A pipeline's file or folder, or the file of cases beside it."))
    ],
    cases: Annotated[
        list[Path] | None, Argument(metavar="CASES", help=tr("The files of cases to run."), show_default=_DEFAULT_CASES)
    ] = None,
    as_json: AsJson = False,
) -> None:
    from duto_controlplane.trials.cases import cases_beside, pipeline_beside
    from duto_controlplane.trials.testing import check_cases

    if file.is_file() and file.stem.endswith(".test"):
        file, cases = pipeline_beside(file), [file, *(cases or ())]
    document = read_pipeline(file)
    default_files = cases_beside(pipeline_file(file))
    if not (cases := cases or list(filter(Path.is_file, default_files))):
        message = tr(
            "there are no cases in {cases}. Write that file, or run: duto try {file} --save",
            cases=default_files[0],
            file=file,
        )
        raise ApiError(message, code="no_cases")
    report = check_cases(document, cases)
    if as_json:
        show_json(report.model_dump())
    else:
        show_report(report)
    raise typer.Exit(0 if report.ok else 1)
