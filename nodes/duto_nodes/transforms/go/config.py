"""Defines the settings of `transform.go`."""

import re
from collections import Counter
from typing import Annotated

from pydantic import AfterValidator

from duto_i18n import tr
from duto_nodes.transforms.function.config import MAX_SOURCE_CHARACTERS, FunctionConfig
from duto_runtime.sdk.settings import setting

_MODULE = re.compile(
    r"[a-z0-9][a-z0-9-]*(\.[a-z0-9-]+)+(/[\w~-][\w.~-]*)*@v\d+\.\d+\.\d+(-[\w.-]+)?(\+incompatible)?", re.ASCII
)

_EXAMPLE = """\
package main

import "duto"

func Process(m duto.Message) ([]duto.Message, error) {
    return []duto.Message{m}, nil
}
"""  # verbatim


def _check_module(module: str) -> str:
    if len(module) > 500 or not _MODULE.fullmatch(module):
        raise ValueError(tr("write a module as its path and an exact version, like github.com/google/uuid@v1.6.0"))
    return module


def _check_modules(modules: list[str]) -> list[str]:
    paths = Counter(module.partition("@")[0] for module in modules)
    if repeated := [path for path, count in paths.items() if count > 1]:
        raise ValueError(tr("list each module once: {modules}", modules=", ".join(repeated)))
    return modules


class GoConfig(FunctionConfig):
    """Runs a Go function on each message. It is compiled at publish, without cgo.

    `source` is one file of `package main` that imports `"duto"` and declares
    `func Process(m duto.Message) ([]duto.Message, error)`, which returns zero, one or many messages.
    An optional `func Init() error` runs whenever the function's process starts; while it fails, the node is `failing`.
    What the function prints goes to the node's log, up to 8 KiB a line.

    | Field of `duto.Message` | Holds |
    |---|---|
    | `Topic string` | Where the message came from. |
    | `Route string` | Where it goes: empty for the main topic, or one of `routes`. |
    | `Key, Value []byte` | `nil` is null, which differs from empty. |
    | `Headers map[string]string` | The last value under each name. Unchanged ones keep order, repeats and nulls. |

    An error, a panic or exceeding `timeout` makes that message a dead letter. If the process exits or crashes, the
    message is tried once more in a new one, and is a dead letter if that dies too. Goroutines that outlive `Process`
    are waited for, up to 0.1 s a batch; a later crash in one is logged and costs no message.

    To make a message [wait](../retries.md) instead, as when a database is away, return `duto.Retry(err)`, as it is or
    wrapped. The node tries it again in a new process, so `Init` runs again. It may return that error too. A process
    that rejects 10 messages in a row is also replaced.

    The results of one message may hold 16 MiB, counting 64 bytes more for each result and header. A goroutine's stack
    may reach 64 MiB.

    On Linux it runs in a [sandbox](../sandbox.md), with the network, the system's files and a scratch folder. If it
    leaks, it is restarted at the node's [memory limit](../monitoring.md#memory), which costs no message.

    Delivery is exactly-once. The function's outside effects may repeat, and its variables are lost at a restart.
    """

    source: str = setting(
        description=tr("The function's code, as one Go file."),
        example=_EXAMPLE,
        plain=True,
        max_length=MAX_SOURCE_CHARACTERS,
    )
    modules: Annotated[list[Annotated[str, AfterValidator(_check_module)]], AfterValidator(_check_modules)] = setting(
        [],
        description=tr(
            "The Go modules that `source` imports, each as `path@version`. The control plane's `GOPROXY` and "
            "related variables say where they come from."
        ),
        example=["github.com/google/uuid@v1.6.0"],
        plain=True,
    )
