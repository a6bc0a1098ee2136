"""Geometries, from well-known binary to the text that PostGIS and PostgreSQL read. Each raises `ValueError`."""

import math
import struct
from io import BytesIO
from typing import Any, NamedTuple

from duto_i18n import tr

_NAMES = {
    1: "POINT",
    2: "LINESTRING",
    3: "POLYGON",
    4: "MULTIPOINT",
    5: "MULTILINESTRING",
    6: "MULTIPOLYGON",
    7: "GEOMETRYCOLLECTION",
    8: "CIRCULARSTRING",
    9: "COMPOUNDCURVE",
    10: "CURVEPOLYGON",
    11: "MULTICURVE",
    12: "MULTISURFACE",
    15: "POLYHEDRALSURFACE",
    16: "TIN",
    17: "TRIANGLE",
}
_UNNAMED_PART = {4: 1, 5: 2, 6: 3, 9: 2, 10: 2, 11: 2, 12: 3, 15: 3, 16: 17}
"""Of each collection, the type of the parts that are written without their name."""
_HAS_Z, _HAS_M, _HAS_SRID = 1 << 31, 1 << 30, 1 << 29


class _Shape(NamedTuple):
    code: int
    axes: str
    body: str


def well_known_text(binary: bytes, srid: int | None) -> str:
    """From ISO's binary form or PostGIS's extended one. A reference system goes first, as `SRID=4326;`."""
    return (f"SRID={srid};" if srid else "") + _named(_whole(binary))


def native_text(binary: bytes, type_: str, *, closed: bool) -> str:
    """Of PostgreSQL's own `box`, `lseg`, `path` and `polygon`, which Debezium sends as lines and polygons."""
    points = [f"({point.replace(' ', ',')})" for point in _whole(binary).body.strip("()").split(",")]
    if type_ == "box":
        return ",".join(points[0:3:2])
    if type_ == "polygon":
        return f"({','.join(points[:-1] or points)})"
    return ("({})" if closed else "[{}]").format(",".join(points))


def number_text(number: Any) -> str:
    return repr(float(number)).removesuffix(".0")


def _whole(binary: bytes) -> _Shape:
    stream = BytesIO(binary)
    try:
        shape = _shape(stream)
    except struct.error:
        raise ValueError(tr("its well-known binary ends early")) from None
    if stream.read(1):
        raise ValueError(tr("its well-known binary has bytes left over"))
    return shape


def _named(shape: _Shape) -> str:
    return _NAMES[shape.code] + (f" {shape.axes} " if shape.axes else " " * (shape.body == "EMPTY")) + shape.body


def _shape(stream: BytesIO) -> _Shape:
    order = "<" if stream.read(1) == b"\x01" else ">"

    def count() -> int:
        return int(struct.unpack(order + "I", stream.read(4))[0])

    def point() -> tuple[float, ...]:
        return struct.unpack(f"{order}{2 + len(axes)}d", stream.read(16 + 8 * len(axes)))

    def line() -> str:
        return _listed([" ".join(map(number_text, point())) for _ in range(count())])

    flags = count()
    iso_axes, code = divmod(flags & (_HAS_SRID - 1), 1000)
    if code not in _NAMES or iso_axes > 3:
        raise ValueError(tr("{flags} is no known type of geometry", flags=flags))
    axes = "Z" * bool(flags & _HAS_Z or iso_axes & 1) + "M" * bool(flags & _HAS_M or iso_axes & 2)
    if flags & _HAS_SRID:
        count()
    if code == 1:
        at = point()
        body = "EMPTY" if all(map(math.isnan, at)) else f"({' '.join(map(number_text, at))})"
    elif code in (2, 8):
        body = line()
    elif code in (3, 17):
        body = _listed([line() for _ in range(count())])
    else:
        parts = [_shape(stream) for _ in range(count())]
        body = _listed([part.body if part.code == _UNNAMED_PART.get(code) else _named(part) for part in parts])
    return _Shape(code, axes, body)


def _listed(parts: list[str]) -> str:
    return f"({','.join(parts)})" if parts else "EMPTY"
