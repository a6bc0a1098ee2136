"""Converts geometries from well-known binary to the text that PostGIS and PostgreSQL read.

Each function raises `ValueError` for invalid binary.
"""

import math
import struct
from io import BytesIO
from typing import Any, NamedTuple

from duto_i18n import tr

_TYPE_NAMES = {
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
"""For each type of collection, the type of the parts that are written without their name."""
_HAS_Z, _HAS_M, _HAS_SRID = 1 << 31, 1 << 30, 1 << 29


class _Shape(NamedTuple):
    code: int
    axes: str
    """The axes beyond X and Y: `Z`, `M`, both or none."""
    body: str


def to_well_known_text(binary: bytes, srid: int | None) -> str:
    """Converts ISO's binary form or PostGIS's extended one. A reference system goes first, as `SRID=4326;`."""
    return (f"SRID={srid};" if srid else "") + _with_type_name(_parse(binary))


def to_postgres_text(binary: bytes, type_: str, *, closed: bool) -> str:
    """Writes PostgreSQL's own `box`, `lseg`, `path` or `polygon`, which Debezium sends as a line or a polygon."""
    points = [f"({point.replace(' ', ',')})" for point in _parse(binary).body.strip("()").split(",")]
    if type_ == "box":
        return ",".join(points[0:3:2])
    if type_ == "polygon":
        return f"({','.join(points[:-1] or points)})"
    return ("({})" if closed else "[{}]").format(",".join(points))


def format_number(number: Any) -> str:
    return repr(float(number)).removesuffix(".0")


def _parse(binary: bytes) -> _Shape:
    stream = BytesIO(binary)
    try:
        shape = _read_shape(stream)
    except struct.error:
        raise ValueError(tr("its well-known binary ends early")) from None
    if stream.read(1):
        raise ValueError(tr("its well-known binary has bytes left over"))
    return shape


def _with_type_name(shape: _Shape) -> str:
    name = _TYPE_NAMES[shape.code]
    if shape.axes:
        return f"{name} {shape.axes} {shape.body}"
    return f"{name} EMPTY" if shape.body == "EMPTY" else name + shape.body


def _read_shape(stream: BytesIO) -> _Shape:
    order = "<" if stream.read(1) == b"\x01" else ">"

    def read_uint() -> int:
        return int(struct.unpack(order + "I", stream.read(4))[0])

    def read_point() -> tuple[float, ...]:
        return struct.unpack(f"{order}{2 + len(axes)}d", stream.read(16 + 8 * len(axes)))

    def read_line() -> str:
        return _parenthesize([" ".join(map(format_number, read_point())) for _ in range(read_uint())])

    flags = read_uint()
    iso_axes, code = divmod(flags & (_HAS_SRID - 1), 1000)
    if code not in _TYPE_NAMES or iso_axes > 3:
        raise ValueError(tr("{code} is not a known type of geometry", code=flags))
    axes = "Z" * bool(flags & _HAS_Z or iso_axes & 1) + "M" * bool(flags & _HAS_M or iso_axes & 2)
    if flags & _HAS_SRID:
        read_uint()  # This skips the SRID, which Debezium also sends apart.
    if code == 1:  # POINT
        coordinates = read_point()
        body = "EMPTY" if all(map(math.isnan, coordinates)) else f"({' '.join(map(format_number, coordinates))})"
    elif code in (2, 8):  # LINESTRING, CIRCULARSTRING
        body = read_line()
    elif code in (3, 17):  # POLYGON, TRIANGLE
        body = _parenthesize([read_line() for _ in range(read_uint())])
    else:
        parts = [_read_shape(stream) for _ in range(read_uint())]
        body = _parenthesize(
            [part.body if part.code == _UNNAMED_PART.get(code) else _with_type_name(part) for part in parts]
        )
    return _Shape(code, axes, body)


def _parenthesize(parts: list[str]) -> str:
    return f"({','.join(parts)})" if parts else "EMPTY"
