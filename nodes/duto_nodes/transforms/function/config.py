"""The settings of a function, whatever its language."""

import re
from collections import Counter
from typing import Annotated

from pydantic import AfterValidator

from duto_runtime.sdk.settings import NodeConfig, Suffix, Traits, setting

MAX_SOURCE_CHARACTERS = 500_000
MAX_VARIABLE_BYTES = 100_000
"""Linux starts no program that has a variable of more than 128 KiB."""


def _check_env(env: dict[str, str]) -> dict[str, str]:
    for name, value in env.items():
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,254}", name):
            raise ValueError(f"{name[:80]!r} is no variable name: use letters, digits and _, with no digit first")
        if name.startswith("DUTO_"):
            raise ValueError(f"names that start with DUTO_ are Duto's own: rename {name}")
        if "\0" in value or len(value.encode()) > MAX_VARIABLE_BYTES:
            raise ValueError(f"the value of {name} must have no NUL character and at most {MAX_VARIABLE_BYTES:,} bytes")
    return env


def _check_routes(routes: list[str]) -> list[str]:
    if repeated := [route for route, count in Counter(routes).items() if count > 1]:
        raise ValueError(f"list each route once: {', '.join(repeated)}")
    return routes


class FunctionConfig(NodeConfig):
    source: str = setting(description="The function's code.", plain=True, max_length=MAX_SOURCE_CHARACTERS)
    env: Annotated[dict[str, str], AfterValidator(_check_env)] = setting(
        {},
        description="Environment variables for the function. A value may be `{secret: NAME}`.",
        example={"REGION": "sul"},
    )
    routes: Annotated[list[Suffix], AfterValidator(_check_routes)] = setting(
        [],
        description="Each adds a topic with that suffix. The function sends a message there by setting its route.",
        example=["large", "suspect"],
        plain=True,
    )
    timeout: float = setting(
        30.0,
        description="Seconds that the function may take for one message, and to start.",
        example=5,
        ge=0.1,
        le=120,
    )

    def traits(self) -> Traits:
        return Traits(routes=tuple(self.routes))
