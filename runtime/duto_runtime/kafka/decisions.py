"""Stopping to ask an operator, where going on might lose or repeat data."""

import hashlib
from collections.abc import Callable
from typing import NamedTuple

from duto_i18n import tr
from duto_runtime.kafka.state import State
from duto_runtime.sdk.errors import Undecided
from duto_runtime.sdk.spec import Spec


class Choices(NamedTuple):
    """What each of an operator's two commands costs."""

    replay: str
    go_on: str


class Decisions:
    def __init__(self, spec: Spec, state: State, warn: Callable[[str], None]) -> None:
        self._spec = spec
        self._state = state
        self._warn = warn

    def require(self, situation: object, problem: str, choices: Choices) -> None:
        """Returns only if an operator has agreed to go on in this very situation.

        `problem` is a sentence on the cause, and then one on the cure that costs nothing.
        """
        spec = self._spec
        id = hashlib.sha256(repr((spec.generation, situation)).encode()).hexdigest()[:16]
        if self._state.is_accepted(id):
            self._warn(f"{problem.partition('. ')[0]}. An operator has chosen to go on")
            return
        node = f"{spec.pipeline} {spec.node}"
        raise Undecided(
            tr(
                "{problem}. Or choose: `duto replay {node}` {replay}. `duto resume {node} --allow-data-loss` {go_on}",
                problem=problem,
                node=node,
                replay=choices.replay,
                go_on=choices.go_on,
            ),
            id,
        )
