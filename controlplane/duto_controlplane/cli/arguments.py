"""Arguments that several commands take."""

import re
from typing import Annotated

from typer import Argument, BadParameter, Option

from duto_i18n import tr


def _node_id(text: str) -> int:
    if not re.fullmatch(r"[nN]?[0-9]{1,9}", text):
        raise BadParameter(tr("name a node by its id, like 3 or n3"))
    return int(text.lstrip("nN"))


Name = Annotated[str, Argument(help=tr("The pipeline."))]
Node = Annotated[int, Argument(parser=_node_id, metavar="NODE", help=tr("The node, like 3 or n3."))]
OptionalNode = Annotated[
    int | None, Argument(parser=_node_id, metavar="[NODE]", help=tr("One node only, like 3 or n3."))
]
Note = Annotated[str | None, Option("--note", "-m", help=tr("Kept with the version."))]
AllowLoss = Annotated[bool, Option("--allow-data-loss", help=tr("Go ahead even if data is lost or repeated."))]
Follow = Annotated[bool, Option("--follow", "-f", help=tr("Keep printing what comes; with --json, one object a line."))]
Limit = Annotated[int, Option("--limit", "-n", min=1, help=tr("How many to print."))]
