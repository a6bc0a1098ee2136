"""Declares a node's settings. One declaration gives the validation, the JSON Schema and the reference page."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Literal, Protocol, runtime_checkable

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

from duto_runtime.sdk.message import Message

Suffix = Annotated[str, StringConstraints(pattern=r"^[a-z0-9][a-z0-9_-]*$", max_length=100)]
"""The last part of a topic's name, and so the name of a route."""

_CONTENT_ERRORS = {"value_error", "string_pattern_mismatch", "string_too_short", "string_too_long"}


class Unresolved(str):
    """A placeholder for `{secret: NAME}`, used wherever settings are validated without the secret's value."""


def setting(
    default: Any = ...,
    *,
    description: str,
    example: Any = None,
    secret: bool = False,
    plain: bool = False,
    **constraints: Any,
) -> Any:
    """Declares one field of a `Settings` class. Without a default it is required, and may not be blank.

    `description` and `example` appear in the reference page. `constraints` are those of pydantic's `Field`. `secret`
    marks a credential: it is redacted from logs, and a plan warns when it is given in plain text. `plain` marks a
    setting that Duto must read in order to deploy the node, which therefore cannot refer to a secret.
    """
    flags = {name: True for name, on in {"x-secret": secret, "x-plain": plain}.items() if on}
    examples = None if example is None else [example]
    return Field(default, description=description, examples=examples, json_schema_extra={**flags}, **constraints)


def checked_by(read: Callable[[str], object]) -> AfterValidator:
    """Makes an `Annotated` validator that refuses a text if `read` raises `ValueError`. The text is not changed."""

    def check(text: str) -> str:
        read(text)
        return text

    return AfterValidator(check)


class Settings(BaseModel):
    """A group of settings, each declared with `setting`.

    Check a text's content with an `Annotated` validator. For a setting that refers to a secret, such validators are
    skipped until the node runs and the value is known.
    """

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
    tls: bool = False


@dataclass(frozen=True)
class Traits:
    """Describes how a node behaves with its settings, for validation, plans and the runtime."""

    single_copy: bool = False
    """The node must never run more than one copy."""
    routes: tuple[str, ...] = ()
    """The node's routes. Each adds a topic with that suffix."""
    tables: tuple[tuple[str, str], ...] = ()
    """For an Input whose routes are tables: the schema and name of each, in the same order."""
    surveyed: bool = False
    """The node is an Input that implements `survey`."""
    patterns: tuple[str, ...] = ()
    """The patterns by which a surveyed Input selects more tables. Each table that its survey finds adds a route."""
    removable: bool = False
    """The node makes something outside Duto, and implements `remove`."""
    verifiable: bool = False
    """The node is an Input that implements `source_sides`, or an Output that implements `destination_side`."""
    main_topic: bool = True
    """False for an Input that sends only to its routes."""
    compact: bool = False
    """The node's topics are always compacted."""
    keyless: bool = False
    """The node is an Input whose messages have no key."""
    key_fields: tuple[str, ...] = ()
    """What an Input makes each key from: fields of the value, or `header.NAME`. Equal values give equal keys."""
    changes: bool = False
    """The node is an Input whose messages are change events."""
    only_new: bool = False
    """The node is an Input that pulls, and at its first start skips what its source already holds."""
    stateful: bool = False
    """The node is a `StatefulTransform`.

    It gets a changelog topic, and its sources must have equal numbers of partitions.
    """
    listen: Listen | None = None
    """Where a `Listener` takes requests."""
    dedupes: bool = False
    """The node is a `Listener` that gives `emit` the ids of its deliveries. It must also say `single_copy`."""
    trusts_loopback: bool = False
    """The node does not authenticate senders, which is safe only because it listens on loopback."""
    requires: tuple[tuple[str, str], ...] = ()
    """The modules that only these settings need, each with the requirement that installs it."""
    on_repeat: Literal["harmless", "appends", "resends"] = "resends"
    """What an Output does with a message that it has delivered before."""
    upsert: bool = False
    """The node is an Output in which the last message of each key wins."""
    mirrors: bool = False
    """The node is an Output that upserts change events, whatever it does with other messages."""
    partial_updates: bool = False
    """The upsert sets only the fields that a message has. Otherwise a message replaces its whole row."""
    row_key: tuple[str, ...] = ()
    """The fields of the value that identify a row in an upsert. If there are none, the message's key does."""
    row_scope: tuple[str, ...] = ()
    """The template fields that choose the table or index within which an upsert's key is unique."""
    row_version: str = ""
    """The field by which an upsert skips a message that is older than its row, whenever that message arrives."""
    child_arrays: tuple[str, ...] = ()
    """The fields, in lower case, whose items the upsert loads into other tables."""
    truncates: bool = False
    """The node is an Output whose reload removes everything that its destination held, at once or by a swap."""
    swaps: bool = False
    """The node is an Output that `truncates` only when the reload has caught up."""
    destination: str | None = None
    """A text that is equal for two Outputs of one type that write to the same place.

    By default, all their settings must be equal.
    """
    destination_settings: tuple[str, ...] = ()
    """Without a `destination`, the settings that say where an Output writes. A plan warns when one changes."""


class NodeConfig(Settings):
    """The `config` of a node type. The subclass's docstring opens the type's reference page."""

    def traits(self) -> Traits:
        """Describes how the node behaves with these settings."""
        return Traits()

    def notes(self, now: datetime) -> list[str]:
        """Returns lines for the plan to show under the node, such as when it will next run."""
        return []


@runtime_checkable
class Keying(Protocol):
    """The config of an Input that takes each key from the message itself.

    `duto try` and `duto test` ask it which key a sample message would get.
    """

    def key_of(self, message: Message) -> bytes | None:
        """Returns the key for this value and these headers. Raises `Rejected` if the Input would refuse them."""


@runtime_checkable
class Receiving(Protocol):
    """Replaces `Keying` for an Input that may also convert or split what it is sent."""

    def messages_of(self, sample: Message) -> list[Message]:
        """Returns the messages for this value and these headers. Raises `Rejected` if the Input would refuse them."""
