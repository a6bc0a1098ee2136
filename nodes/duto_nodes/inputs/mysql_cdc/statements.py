"""Finds what a statement in the log did to the mirrored tables. When in doubt, their rows may have changed."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, takewhile

from duto_i18n import tr
from duto_nodes.inputs.cdc.names import TableName
from duto_nodes.inputs.mysql_cdc.columns import INTEGER_BYTES
from duto_nodes.inputs.mysql_cdc.layout import AUTO_INCREMENT, MySqlLayout, TableColumn
from duto_nodes.inputs.mysql_cdc.scratch_tables import migrated_table
from duto_nodes.inputs.mysql_cdc.sql_tokens import Token, tokenize

_DDL_VERBS = ("CREATE", "ALTER", "DROP", "RENAME", "TRUNCATE", "REPAIR")
_HARMLESS_VERBS = (
    *("GRANT", "REVOKE", "SET", "FLUSH", "ANALYZE", "OPTIMIZE", "INSTALL", "UNINSTALL"),
    *("SAVEPOINT", "RELEASE", "XA"),
)
_MODIFIERS = ("OR", "REPLACE", "ONLINE", "IGNORE", "NO_WRITE_TO_BINLOG", "LOCAL")
_HARMLESS_CLAUSES = (
    *("ALGORITHM", "LOCK", "FORCE", "ALTER", "ORDER", "ENABLE", "DISABLE", "WITH", "WITHOUT", "COMMENT", "DEFAULT"),
    *("AUTO_INCREMENT", "ROW_FORMAT", "KEY_BLOCK_SIZE", "CHARACTER", "CHARSET", "COLLATE", "ENCRYPTION"),
    *("STATS_PERSISTENT", "STATS_AUTO_RECALC", "STATS_SAMPLE_PAGES", "ANALYZE", "OPTIMIZE", "CHECK"),
)
_COLUMN_VERBS = ("ADD", "DROP", "MODIFY", "CHANGE", "RENAME")
_NOT_COLUMNS = ("INDEX", "KEY", "UNIQUE", "FULLTEXT", "SPATIAL", "FOREIGN", "CONSTRAINT", "CHECK", "PRIMARY")
_GIVES_VALUES = {"NOT", "AS", "AUTO_INCREMENT", "SERIAL", "PRIMARY", "DEFAULT"}
_TYPE_ALIASES = {"INTEGER": "INT", "NUMERIC": "DECIMAL", "BOOL": "TINYINT", "BOOLEAN": "TINYINT"}


@dataclass
class Effects:
    """What one statement did, by route."""

    truncated: list[str] = field(default_factory=list)
    to_snapshot: dict[str, str] = field(default_factory=dict)
    gaps: dict[str, str] = field(default_factory=dict)
    renames: dict[str, dict[str, str]] = field(default_factory=dict)
    """The columns' new names by their old ones, in lower case. Those in a migration's copy of the table count too."""
    altered: bool = False
    """Whether it changed a mirrored table's definition. The effects are then right only for a fresh layout."""


class Tables:
    """The mirrored tables, found by name as the server would find them."""

    def __init__(self, layouts: Iterable[MySqlLayout], *, ignores_case: bool) -> None:
        self.layouts = list(layouts)
        self._fold = str.lower if ignores_case else str
        self._by_name = {tuple(map(self._fold, layout.name)): layout for layout in self.layouts}

    def find(self, name: TableName) -> MySqlLayout | None:
        return self._by_name.get(tuple(map(self._fold, name)))

    def in_databases(self, names: Iterable[str]) -> list[MySqlLayout]:
        folded = set(map(self._fold, names))
        return [layout for layout in self.layouts if self._fold(layout.name.schema) in folded]


class Statement:
    """A statement, with the database that its session was using."""

    def __init__(self, sql: str, database: str, *, has_escapes: bool = True, uses_temporary: bool = False) -> None:
        self._sql, self._database, self._has_escapes = sql, database, has_escapes
        self._uses_temporary = uses_temporary

    def effects(self, tables: Tables) -> Effects:
        verb = next((token.word for token in self._tokens()), "SET")
        if verb in _DDL_VERBS:
            try:
                return self._ddl_effects(list(self._tokens()), tables)
            except (IndexError, ValueError):
                words = {token.text.lower() for token in self._tokens()}
                layouts = (each for each in tables.layouts if words & set(map(str.lower, each.name)))
                return Effects(
                    gaps=_by_route(layouts, tr("a {verb} statement in the log was not understood", verb=verb))
                )
        if verb in _HARMLESS_VERBS:
            return Effects()
        # Through a trigger, a view or a function, a statement can change a table that it does not name.
        cause = tr("a session logged a statement in place of its rows, since its binlog_format was not ROW")
        databases = {layout.name.schema.lower() for layout in tables.layouts}
        named = (token.text for token in self._tokens() if token.text.lower() in databases)
        return Effects(gaps=_by_route(tables.in_databases({self._database, *named}), cause))

    def _tokens(self) -> Iterator[Token]:
        """Yields the tokens, without the `SET STATEMENT ... FOR` that MariaDB allows before them."""
        tokens = tokenize(self._sql, has_escapes=self._has_escapes)
        start = list(islice(tokens, 2))
        if _starts(start, "SET", "STATEMENT"):
            next((token for token in tokens if token.word == "FOR"), None)
        else:
            yield from start
        yield from tokens

    def _ddl_effects(self, tokens: list[Token], tables: Tables) -> Effects:
        verb = tokens[0].word
        modifiers = [token.word for token in takewhile(lambda token: token.word in _MODIFIERS, tokens[1:])]
        if verb == "TRUNCATE":  # It has no modifiers, and may leave out the word TABLE.
            kind, rest, modifiers = Token("", "TABLE"), tokens[1 + _starts(tokens[1:], "TABLE") :], []
        else:
            kind, *rest = tokens[1 + len(modifiers) :]
        rest = _without_condition(rest)
        removes = verb in ("DROP", "RENAME") or "REPLACE" in modifiers
        replaced = tr("it was dropped, or another table took its name")
        if kind.word in ("DATABASE", "SCHEMA") and removes:
            return Effects(to_snapshot=_by_route(tables.in_databases([rest[0].text]), replaced))
        if kind.word not in ("TABLE", "TABLES") or (verb == "CREATE" and not removes):
            return Effects()
        if verb == "ALTER":
            return self._alter_effects(rest, tables, drops_duplicates="IGNORE" in modifiers)
        if verb in ("CREATE", "TRUNCATE"):
            layouts = self._find(tables, [rest])
        else:
            layouts = self._find(tables, (name for item in _split(rest, ",") for name in _split(item, "TO")))
        # In a session that has a temporary table of the same name, that may be the one that was emptied.
        if verb == "TRUNCATE" and not self._uses_temporary:
            return Effects(truncated=[layout.entry.route for layout in layouts])
        return Effects(to_snapshot=_by_route(layouts, replaced if removes else _ran(verb)))

    def _alter_effects(self, tokens: list[Token], tables: Tables, *, drops_duplicates: bool) -> Effects:
        body = tokens[3 if _starts(tokens[1:], ".") else 1 :]
        body = body[2 if _starts(body, "WAIT") else _starts(body, "NOWAIT") :]
        clauses = _split(body, ",")
        # A table may be named after TABLE, as in EXCHANGE PARTITION, or be the new name of the altered one.
        others = _split(body, "TABLE")[1:]
        others += [each[1 + (each[1].word in ("TO", "AS", "=")) :] for each in clauses if _renames_table(each)]
        effects = Effects(to_snapshot=_by_route(self._find(tables, others), _ran("ALTER TABLE")))
        name = self._name(tokens)
        if renamed := tables.find(name) or tables.find(migrated_table(name) or name):
            effects.renames[renamed.entry.route] = dict(filter(None, map(_renamed_column, clauses)))
        if layout := tables.find(name):
            effects.altered = True
            if drops_duplicates or not all(_keeps_rows(clause, layout) for clause in clauses):
                effects.to_snapshot[layout.entry.route] = _ran("ALTER TABLE")
        return effects

    def _find(self, tables: Tables, parts: Iterable[list[Token]]) -> list[MySqlLayout]:
        """Returns the mirrored tables whose names are at the start of these parts."""
        return list(filter(None, map(tables.find, map(self._name, parts))))

    def _name(self, part: list[Token]) -> TableName:
        return (
            TableName(part[0].text, part[2].text) if _starts(part[1:], ".") else TableName(self._database, part[0].text)
        )


def _ran(statement: str) -> str:
    return tr("{statement} may have changed its rows without logging them", statement=statement)


def _keeps_rows(clause: list[Token], layout: MySqlLayout) -> bool:
    """Says whether a clause of ALTER TABLE is known to change no value, apart from what `evolve` can tell."""
    verb, *rest = clause
    if _starts(clause, "ADD", "PARTITION"):
        return True
    words = {token.word for token in clause}
    if words & {"PARTITION", "PARTITIONING", "TABLESPACE", "VERSIONING"}:
        return False
    if verb.word not in _COLUMN_VERBS and "ENGINE" in words:
        return any(token.text.upper() == "INNODB" for token in rest)
    if verb.word not in _COLUMN_VERBS:
        return verb.word in _HARMLESS_CLAUSES
    if rest[0].word in _NOT_COLUMNS:
        return True
    rest = _without_condition(rest[_starts(rest, "COLUMN") :])
    if verb.word == "ADD":
        definitions = _split(rest[1:-1], ",") if _starts(rest, "(") else [rest]
        return all(layout.entry.excludes(each[0].text) or not _gives_values(each[1:]) for each in definitions)
    if verb.word == "DROP":  # If the table has it now, it was added again.
        return layout.column(rest[0].text) is None
    if verb.word == "RENAME" or (verb.word == "CHANGE" and rest[0].text != rest[1].text):
        return False
    name, *definition = rest[verb.word == "CHANGE" :]
    column = layout.column(name.text)
    return column is None or _declares(definition, column, layout.charset)


def _gives_values(definition: list[Token]) -> bool:
    words = [token.word for token in definition]
    pairs = zip(words, [*words[1:], ""], strict=True)
    return any(word in _GIVES_VALUES and (word, following) != ("DEFAULT", "NULL") for word, following in pairs)


def _declares(definition: list[Token], current: TableColumn, table_charset: str) -> bool:
    """Says whether this is the column's present type. If not, it was changed again, which `evolve` cannot see."""
    words = [token.word for token in definition]
    is_numbered = AUTO_INCREMENT in words and current.expression != AUTO_INCREMENT
    if is_numbered or {"AS", "SERIAL"} & set(words) or ("NOT" in words and current.is_nullable):
        return False
    named = (definition[at + 1].text for at, word in enumerate(words[1:-1], 1) if word in ("SET", "CHARSET", "COLLATE"))
    charset = next(named, table_charset).lower().partition("_")[0]
    has_same_charset = current.collation is None or charset == current.column.charset
    has_same_sign = ("UNSIGNED" in words or "ZEROFILL" in words) == current.column.is_unsigned
    return has_same_charset and has_same_sign and _type(definition) == _type(list(tokenize(current.declaration)))


def _type(definition: list[Token]) -> list[str]:
    """Returns the name and the arguments of the type at the start of a definition."""
    name = _TYPE_ALIASES.get(definition[0].word, definition[0].word)
    if name.lower() in INTEGER_BYTES or not _starts(definition[1:], "("):
        return [name]
    return [name, *(token.text for token in takewhile(lambda token: token.word != ")", definition[2:]))]


def _renamed_column(clause: list[Token]) -> tuple[str, str] | None:
    if not (_starts(clause, "CHANGE") or _starts(clause, "RENAME", "COLUMN")):
        return None
    names = _without_condition(clause[1 + _starts(clause[1:], "COLUMN") :])
    old, new = names[0].text.lower(), names[1 + _starts(clause, "RENAME")].text.lower()
    return (old, new) if old != new else None


def _renames_table(clause: list[Token]) -> bool:
    return _starts(clause, "RENAME") and clause[1].word not in ("COLUMN", "INDEX", "KEY")


def _without_condition(tokens: list[Token]) -> list[Token]:
    return tokens[2 * _starts(tokens, "IF", "EXISTS") + 3 * _starts(tokens, "IF", "NOT", "EXISTS") :]


def _starts(tokens: Sequence[Token], *words: str) -> bool:
    return tuple(token.word for token in tokens[: len(words)]) == words


def _split(tokens: list[Token], separator: str) -> list[list[Token]]:
    """Splits at a word or a sign, where it is outside parentheses."""
    parts: list[list[Token]] = [[]]
    depth = 0
    for token in tokens:
        depth += (token.word == "(") - (token.word == ")")
        if token.word == separator and not depth:
            parts.append([])
        else:
            parts[-1].append(token)
    return list(filter(None, parts))


def _by_route(layouts: Iterable[MySqlLayout], cause: str) -> dict[str, str]:
    return {layout.entry.route: cause for layout in layouts}
