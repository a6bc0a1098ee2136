"""Stops a node to ask an operator, where continuing might lose or repeat data."""

import hashlib
from collections.abc import Callable
from typing import NamedTuple

from duto_i18n import join, tr
from duto_runtime.kafka.state import State
from duto_runtime.sdk.errors import Undecided
from duto_runtime.sdk.spec import Spec


class Choices(NamedTuple):
    """Says what each of the operator's two commands does. Each text is a sentence that begins with its command."""

    replay: str
    resume: str


class Decisions:
    """Asks for an operator's consent, which `duto resume --allow-data-loss` stores in the node's state topic."""

    def __init__(self, spec: Spec, state: State, warn: Callable[[str], None]) -> None:
        self._spec = spec
        self._state = state
        self._warn = warn
        self.replay = f"`duto replay {spec.pipeline} {spec.node}`"  # verbatim
        self.resume = f"`duto resume {spec.pipeline} {spec.node} --allow-data-loss`"  # verbatim

    def require(self, situation: object, *, cause: str, fix: str, choices: Choices) -> None:
        """Returns if an operator has agreed to continue in exactly this situation, or else raises `Undecided`.

        `cause` says what happened, and `fix` how to put it right without losing or repeating anything.

        Consent is stored under a hash of `repr(situation)`. So it does not carry over to another situation, and the
        names of the classes and fields within `situation` must never change.
        """
        id = hashlib.sha256(repr((self._spec.generation, situation)).encode()).hexdigest()[:16]
        if self._state.is_accepted(id):
            self._warn(tr("{cause}. An operator has chosen to continue", cause=cause))
            return
        options = tr("Or choose: {replay}. {resume}", replay=choices.replay, resume=choices.resume)
        raise Undecided(join(". ", [cause, fix, options]), id)
