"""A node's settings: one declaration gives validation, the JSON Schema and the reference page."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
)

Suffix = Annotated[str, StringConstraints(pattern=r"^[a-z0-9][a-z0-9_-]*$", max_length=100)]
"""The last part of a topic's name, and so the name of a route."""

_CONTENT_ERRORS = {"value_error", "string_pattern_mismatch", "string_too_short", "string_too_long"}


class Unresolved(str):
    """Stands for `{secret: NAME}` wherever settings are checked without the secret's value."""


def setting(
    default: Any = ...,
    *,
    description: str,
    example: Any = None,
    secret: bool = False,
    plain: bool = False,
    **constraints: Any,
) -> Any:
    """Declare a setting; without a default it is required, and may not be blank.

    `secret` marks a credential: it is hidden in logs, and a plan warns when it is written out.
    `plain` marks what Duto must read in order to deploy the node, which therefore cannot be a secret.
    """
    flags = {name: True for name, on in {"x-secret": secret, "x-plain": plain}.items() if on}
    examples = None if example is None else [example]
    return Field(default, description=description, examples=examples, json_schema_extra={**flags}, **constraints)


def checked_by(read: Callable[[str], object]) -> AfterValidator:
    """For `Annotated`: the text stays as written, and is refused if `read` raises `ValueError`."""

    def check(text: str) -> str:
        read(text)
        return text

    return AfterValidator(check)


class Settings(BaseModel):
    """A group of settings. Check a text's content with an `Annotated` validator, which secrets skip until run time."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True, coerce_numbers_to_str=True)

    @field_validator("*", mode="wrap")
    @classmethod
    def _pass_unresolved(cls, value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except ValidationError as error:
            if isinstance(value, Unresolved) and any(each["type"] in _CONTENT_ERRORS for each in error.errors()):
                return value
            raise


@dataclass(frozen=True)
class Listen:
    """Where a `Listener` takes requests. Without a port, Duto picks one and keeps it."""

    host: str
    port: int | None
    path: str


@dataclass(frozen=True)
class Traits:
    """What validation and plans need to know about a node with given settings."""

    single_copy: bool = False
    routes: tuple[str, ...] = ()
    """Each adds a topic with that suffix."""
    tables: tuple[tuple[str, str], ...] = ()
    """For an Input whose routes are tables: the schema and name of each, in the same order."""
    main_topic: bool = True
    """False for an Input that sends to its routes alone."""
    compact: bool = False
    """Its topics are always compacted."""
    keyless: bool = False
    """An Input whose messages have no key."""
    key_fields: tuple[str, ...] = ()
    """What an Input makes each key from: fields of the value, or `header.NAME`. Equal values give equal keys."""
    changes: bool = False
    """An Input whose messages are change events."""
    only_new: bool = False
    """An Input that pulls, and at its first start takes nothing that its source already holds."""
    stateful: bool = False
    """A `StatefulTransform`. It gets a changelog topic, and its sources must have equal numbers of partitions."""
    listen: Listen | None = None
    trusts_loopback: bool = False
    """It asks senders for no proof, on the strength of listening on loopback alone."""
    requires: tuple[tuple[str, str], ...] = ()
    """Modules that only these settings need, each with the requirement that brings it."""
    on_repeat: Literal["harmless", "appends", "resends"] = "resends"
    """What an Output does with a message that it has delivered before."""
    upsert: bool = False
    """An Output in which a key's last message wins."""
    mirrors: bool = False
    """An Output that upserts change events, whatever it does with other messages."""
    partial_updates: bool = False
    """Its upsert sets only the fields that a message has. Otherwise a message replaces its whole row."""
    row_key: tuple[str, ...] = ()
    """The fields of the value that identify a row in an upsert. Without any, the message's key does."""
    row_scope: tuple[str, ...] = ()
    """The template fields that choose the table or index within which an upsert's key is unique."""
    truncates: bool = False
    """An Output whose reload removes all that its destination held, at once or by a swap."""
    swaps: bool = False
    """An Output that `truncates` only when the reload has caught up."""
    destination: str | None = None
    """Equal for two Outputs of one type that write to the same place. By default all their settings must be equal."""
    destination_settings: tuple[str, ...] = ()
    """Without a `destination`, the settings that say where an Output writes. A plan warns when one changes."""


class NodeConfig(Settings):
    """The `config` of a node type. Its docstring opens the type's reference page."""

    def traits(self) -> Traits:
        return Traits()

    def notes(self, now: datetime) -> list[str]:
        """Lines for the plan to show under the node, such as when it will next run."""
        return []
