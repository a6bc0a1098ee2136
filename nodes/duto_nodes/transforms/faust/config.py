"""Defines the settings of `transform.faust`."""

from duto_i18n import tr
from duto_nodes.transforms.function.config import MAX_SOURCE_CHARACTERS, FunctionConfig
from duto_runtime.sdk.settings import Traits, setting

FILENAME = "<source>"

_EXAMPLE = """\
import duto

counts = duto.app.Table("counts", default=int)
out = duto.output()


@duto.app.agent(duto.input(key_type=str))
async def count(stream):
    async for key, _ in stream.items():
        counts[key] += 1
        await out.send(key=key, value={"count": counts[key]})
"""  # verbatim


class FaustConfig(FunctionConfig):
    """Runs faust-streaming agents and tables, for work that needs state: counts, windows, deduplication and joins.

    `source` declares them against `duto.app`, reads `duto.input()` and sends to `duto.output()`. Validation finds
    syntax errors, and the Faust features that Duto lacks, without running the file. State survives a kill and a change
    in the number of copies, and a new group suffix starts from empty state.

    Results and state are exactly-once. An exception or exceeding `timeout` makes that message a dead letter, and undoes
    its results and its changes to tables. [Stateful work with Faust](../faust.md) has the API, the measured guarantee
    and what differs from a Faust worker. On Linux the whole node runs in a [sandbox](../sandbox.md).
    """

    source: str = setting(
        description=tr("The agents and tables, as one Python file."),
        example=_EXAMPLE,
        plain=True,
        max_length=MAX_SOURCE_CHARACTERS,
    )

    def traits(self) -> Traits:
        return Traits(routes=tuple(self.routes), stateful=True)
