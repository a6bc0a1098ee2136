"""Defines the settings that functions of every language have."""

import re
from collections import Counter
from typing import Annotated

from pydantic import AfterValidator

from duto_i18n import tr
from duto_runtime.sdk.settings import NodeConfig, Suffix, Traits, setting

MAX_SOURCE_CHARACTERS = 500_000
MAX_VARIABLE_BYTES = 100_000
"""Linux starts no program that has a variable of more than 128 KiB."""


def _check_env(env: dict[str, str]) -> dict[str, str]:
    for name, value in env.items():
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,254}", name):
            raise ValueError(
                tr(
                    "{name} is not a valid variable name: use letters, digits and _, with no digit first",
                    name=repr(name[:80]),
                )
            )
        if name.startswith("DUTO_"):
            raise ValueError(tr("names that start with DUTO_ are Duto's own: rename {name}", name=name))
        if "\0" in value or len(value.encode()) > MAX_VARIABLE_BYTES:
            raise ValueError(
                tr(
                    "the value of {name} must have no NUL character and at most {limit:,} bytes",
                    name=name,
                    limit=MAX_VARIABLE_BYTES,
                )
            )
    return env


def _check_routes(routes: list[str]) -> list[str]:
    if repeated := [route for route, count in Counter(routes).items() if count > 1]:
        raise ValueError(tr("list each route once: {routes}", routes=", ".join(repeated)))
    return routes


class FunctionConfig(NodeConfig):
    source: str = setting(description=tr("The function's code."), plain=True, max_length=MAX_SOURCE_CHARACTERS)
    env: Annotated[dict[str, str], AfterValidator(_check_env)] = setting(
        {},
        description=tr("Environment variables for the function. A value may be `{{secret: NAME}}`."),
        example={"REGION": "sul"},
    )
    routes: Annotated[list[Suffix], AfterValidator(_check_routes)] = setting(
        [],
        description=tr(
            "Extra topics for the node, each named by its suffix. The function sends a message to one by setting the "
            "message's route."
        ),
        example=["large", "suspect"],
        plain=True,
    )
    timeout: float = setting(
        30.0,
        description=tr("The seconds that the function may take for one message. The same limit applies to its start."),
        example=5,
        ge=0.1,
        le=120,
    )

    def traits(self) -> Traits:
        return Traits(routes=tuple(self.routes))
