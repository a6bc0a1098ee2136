"""Decodes JSON objects as structs, which is faster than dicts, while they have only fields that were seen before."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import msgspec

_MAX_REMEMBERED = 200


class ObjectShape:
    def __init__(self, field_type: Any, absent: object, **decoder_options: Any) -> None:
        self._field = field_type, absent
        self._options = decoder_options
        self._build(())

    def learn(self, names: Iterable[str]) -> None:
        """Makes `decode` accept these fields. It forgets the earlier ones if there would be too many."""
        new = tuple(dict.fromkeys(names))
        seen = tuple(dict.fromkeys((*self.attributes, *new)))
        with suppress(ValueError):  # A struct cannot have a quote, a backslash or a control character in a name.
            self._build(seen if len(seen) <= _MAX_REMEMBERED else new)

    def _build(self, names: tuple[str, ...]) -> None:
        renamed = {f"f{number}": name for number, name in enumerate(names)}
        fields = [(attribute, *self._field) for attribute in renamed]
        struct = msgspec.defstruct("Row", fields, rename=renamed, forbid_unknown_fields=True, gc=False)
        self.decode = msgspec.json.Decoder(struct, **self._options).decode
        """Raises `msgspec.DecodeError` also for a field that it has not learnt."""
        self.attributes: dict[str, str] = dict(zip(names, renamed, strict=True))
        """The struct's attribute for each field, in order."""
