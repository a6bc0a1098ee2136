"""Makes change events, and has a row with a column of each type."""

import json

from duto_nodes.formats import changes
from duto_nodes.formats.changes import Kind, Op, SourceType
from duto_runtime.sdk.message import Message

EVERY_TYPE = {f"c_{kind}": SourceType(kind) for kind in Kind} | {"c_decimal": SourceType(Kind.DECIMAL, 30, 10)}
EVERY_VALUE = {
    "c_bool": True,
    "c_int16": -32768,
    "c_int32": 7,
    "c_int64": 2**63 - 1,
    "c_float32": 0.10000000149011612,
    "c_float64": 1e-300,
    "c_decimal": "12345678901234567890.0123456789",
    "c_text": "ação",
    "c_bytes": "AP8=",
    "c_date": "0001-01-01",
    "c_time": "23:59:59.9999999",
    "c_timestamp": "9999-12-31T23:59:59.9999999",
    "c_timestamptz": "2031-05-06T07:08:09.1234560+02:00",
    "c_uuid": "6f9619ff-8b86-d011-b42d-00c04fc964ff",
    "c_json": {"a": [1]},
    "c_timetz": "07:08:09Z",
    "c_interval": "PT1M30S",
}


def change(key, row, types, table="t"):
    """Returns a change event. `row` has the columns other than the key, and is None for a delete."""
    headers = [
        (changes.OP_HEADER, (Op.DELETE if row is None else Op.UPDATE).encode()),
        (changes.TABLE_HEADER, table.encode()),
        (changes.TYPES_HEADER, changes.write_types(types)),
    ]
    return Message(json.dumps(key).encode(), None if row is None else json.dumps(key | row).encode(), headers)
