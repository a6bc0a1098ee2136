"""Defines the settings of `transform.python`."""

from duto_i18n import tr
from duto_nodes.transforms.function.config import MAX_SOURCE_CHARACTERS, FunctionConfig
from duto_runtime.sdk.settings import setting

_EXAMPLE = """\
def process(message):
    order = message.json()
    order["total"] = order["preco"] * order["quantidade"]
    return order
"""  # verbatim


class PythonConfig(FunctionConfig):
    """Runs a Python function on each message, in a process of its own, with the packages installed beside Duto.

    `source` defines `process(message)`. An optional `init()` runs whenever the function's process starts, after the
    file's top level; while either fails, the node is `failing`. Validation finds syntax errors and a missing `process`
    without running the file. What the function prints goes to the node's log, up to 8 KiB a line.

    | `process` returns | Result |
    |---|---|
    | `None` | No message. |
    | A message | That message: the one given, a copy from `replace`, or a new `duto.Message(value=…, key=…)`. |
    | A `dict`, `str` or `bytes` | The message given, with that as its value. |
    | A list or tuple of these, or it yields them | Each in turn. To send a JSON array, assign it to `value`. |

    | On a message | Holds |
    |---|---|
    | `key` | `bytes`, or `None` for null. It may be set to a `str` or an `int`. |
    | `value` | `bytes`, or `None` for null. Set to a `str` it is sent as UTF-8, and set to anything else as JSON. |
    | `headers` | A `dict` of the last value of each name, as `str`. Unchanged ones keep order, repeats and nulls. |
    | `topic` | Where the message came from. |
    | `route` | Where it goes: empty for the main topic, or one of `routes`. |
    | `json()` | The value, parsed again at each call; `None` for null. |
    | `replace(…)` | A copy with another `key`, `value`, `headers` or `route`. |

    `json()` loses no digit: a number with a fraction or an exponent is a `decimal.Decimal`, and is written back as a
    number. Python does not mix those with floats, so multiply by `Decimal("1.1")`, not `1.1`. Dates, times, UUIDs and
    dataclasses can be written too.

    An exception or exceeding `timeout` makes that message a dead letter, and nothing that it yielded is sent. The error
    of an exception names its line in `source`. If the process exits or crashes, the message is tried once more in a
    new one, and is a dead letter if that dies too. The results of one message may hold 16 MiB, counting 64 bytes more
    for each result and for each header of a result whose headers changed.

    To make a message [wait](../retries.md) instead, as when a database is away, `raise duto.Retry("why")`. The node
    tries it again in a new process, so the top level and `init()` run again. They may raise it too. A process
    that rejects 10 messages in a row is also replaced.

    On Linux it runs in a [sandbox](../sandbox.md), with the network, the system's files and a scratch folder. If it
    leaks, it is restarted at the node's [memory limit](../monitoring.md#memory), which costs no message.

    Delivery is exactly-once. The function's outside effects may repeat, and its variables are lost at a restart.
    """

    source: str = setting(
        description=tr("The function's code, as one Python file."),
        example=_EXAMPLE,
        plain=True,
        max_length=MAX_SOURCE_CHARACTERS,
    )
