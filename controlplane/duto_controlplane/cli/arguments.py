"""Declares the arguments and options that several commands take."""

import re
from typing import Annotated

from typer import Argument, BadParameter, Option

from duto_i18n import tr


def _parse_node_id(text: str) -> int:
    if not re.fullmatch(r"[nN]?[0-9]{1,9}", text):
        raise BadParameter(tr("name a node by its id, like 3 or n3"))
    return int(text.lstrip("nN"))


PipelineName = Annotated[str, Argument(metavar="PIPELINE", help=tr("The pipeline's name."))]
Node = Annotated[int, Argument(parser=_parse_node_id, metavar="NODE", help=tr("The node's id, like 3 or n3."))]
OptionalNode = Annotated[
    int | None,
    Argument(
        parser=_parse_node_id, metavar="NODE", help=tr("One node's id, like 3 or n3."), show_default=tr("every node")
    ),
]
Note = Annotated[str | None, Option("--note", "-m", metavar="TEXT", help=tr("A note to keep with the new version."))]
AllowLoss = Annotated[bool, Option("--allow-data-loss", help=tr("Go ahead even if data is lost or repeated."))]
Follow = Annotated[
    bool, Option("--follow", "-f", help=tr("Keep printing what arrives. With --json, print one object on each line."))
]
Limit = Annotated[int, Option("--limit", "-n", metavar="COUNT", min=1, help=tr("Print at most this many."))]
AsJson = Annotated[bool, Option("--json", help=tr("Print the result as JSON."))]
