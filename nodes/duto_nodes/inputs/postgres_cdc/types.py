"""Looks up how the values of a column's type become JSON."""

from duto_nodes.connections.postgres import Connection
from duto_nodes.inputs.postgres_cdc import values
from duto_nodes.inputs.postgres_cdc.values import ValueType

_TYPE = """
SELECT CASE WHEN t.typnamespace = 'pg_catalog'::regnamespace THEN t.typname END, t.typbasetype, t.typtypmod,
    CASE WHEN t.typoutput = 'array_out'::regproc THEN t.typelem END, e.typdelim
FROM pg_type t LEFT JOIN pg_type e ON e.oid = t.typelem WHERE t.oid = $1
"""


class Types:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._known: dict[tuple[int, int], ValueType] = {}
        self._logged_names: dict[int, str | None] = {}

    def remember(self, oid: int, base_name: str | None) -> None:
        """Takes what the log says of a type, which may be dropped by the time that its values are read."""
        self._logged_names[oid] = base_name

    def get(self, oid: int, modifier: int) -> ValueType:
        if (oid, modifier) not in self._known:
            self._known[oid, modifier] = self._look_up(oid, modifier)
        return self._known[oid, modifier]

    def _look_up(self, oid: int, modifier: int) -> ValueType:
        row = self._connection.execute(_TYPE, [oid]).fetchone()
        name, domain_base, domain_modifier, element, delimiter = row or (self._logged_names.get(oid), 0, 0, 0, "")
        if domain_base:
            return self.get(domain_base, domain_modifier)
        if element:
            return values.array(self.get(element, modifier), delimiter)
        if name == "numeric":
            return values.numeric(modifier)
        if name == "money":
            [(scale,)] = self._connection.execute("SELECT scale(0::money::numeric)")
            return values.money(scale)
        return values.BUILT_IN.get(name or "", values.TEXT)
