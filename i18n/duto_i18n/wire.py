"""Carries the ids and parameters of texts from one process to another, beside their English."""

from typing import Any, TypeVar

import msgspec

from duto_i18n import Parameter, Text, plain

T = TypeVar("T")


class _Packed(msgspec.Struct, omit_defaults=True):
    english: str
    id: str
    parameters: "dict[str, str | int | float | _Packed]"
    plural: str | None = None


def to_wire(value: msgspec.Struct) -> dict[str, Any]:
    """Returns the struct's fields with plain strings, and one more field, `texts`, which other readers can ignore."""
    texts: list[_Packed] = []

    def keep(text: Text) -> str:
        texts.append(_pack(text))
        return plain(text)

    fields: dict[str, Any] = msgspec.to_builtins(value, builtin_types=(bytes,), enc_hook=keep)
    return fields | {"texts": texts} if texts else fields


def from_wire(fields: Any, type: type[T]) -> T:
    """Reverses `to_wire`. Raises `msgspec.ValidationError` for anything else."""
    fields = msgspec.convert(fields, dict[str, Any])
    texts = {each.english: _unpack(each) for each in msgspec.convert(fields.pop("texts", []), list[_Packed])}
    return msgspec.convert(_restore(fields, texts) if texts else fields, type)


def _pack(text: Text) -> _Packed:
    parameters = {name: _pack_parameter(each) for name, each in text.parameters.items()}
    return _Packed(plain(text), text.id, parameters, text.plural)


def _pack_parameter(value: Parameter) -> Parameter | _Packed:
    """A number that JSON or MessagePack cannot hold, such as infinity, travels as a string."""
    if isinstance(value, Text):
        return _pack(value)
    is_portable = not isinstance(value, str) and type(value) in (int, float) and abs(value) < 2**63
    return value if is_portable else plain(format(value))


def _unpack(packed: _Packed) -> Text:
    parameters = {
        name: _unpack(each) if isinstance(each, _Packed) else each for name, each in packed.parameters.items()
    }
    return Text(packed.english, packed.id, parameters, packed.plural)


def _restore(value: Any, texts: dict[str, Text]) -> Any:
    if isinstance(value, dict):
        return {key: _restore(each, texts) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_restore(each, texts) for each in value]
    return texts.get(value, value) if isinstance(value, str) else value
