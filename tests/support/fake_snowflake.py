"""Runs fakesnow as a server, patched to behave like Snowflake: `python fake_snowflake.py PORT PUBLIC_KEY_FILE`.

It checks the sign-in JWT, and tells at `/statements/SCHEMA` what the sessions of a schema have sent.
"""

import base64
import gzip
import hashlib
import json
import re
import sys
from collections import defaultdict
from datetime import UTC, datetime
from importlib import import_module
from itertools import chain
from pathlib import Path

import duckdb
import jwt
import pyarrow.compute as pc
import sqlglot
import uvicorn
from cryptography.hazmat.primitives import serialization
from fakesnow import arrow, copy_into, transforms
from fakesnow.cursor import FakeSnowflakeCursor
from fakesnow.dialect import parse_one
from snowflake.connector.errors import ProgrammingError
from sqlglot import exp
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

server = import_module("fakesnow.server")  # The package has a function of the same name.

SUBJECT = "STANDIN.DUTO"
_DEFAULT_SIZES = {"VARCHAR": "VARCHAR(16777216)", "BINARY": "BINARY(8388608)", "NUMBER": "NUMBER(38,0)"}
_SPELLINGS = {"DECIMAL": "NUMBER", "DOUBLE": "FLOAT", "TIMESTAMPNTZ": "TIMESTAMP_NTZ", "TIMESTAMPTZ": "TIMESTAMP_TZ"}
_COLUMNS = """SELECT column_name, comment, data_type, is_nullable, column_default FROM duckdb_columns()
WHERE (database_name, schema_name, table_name) = (?, ?, ?) ORDER BY column_index"""
_DEFINITION = "SELECT sql FROM duckdb_tables() WHERE (database_name, schema_name, table_name) = (?, ?, ?)"
_TABLES = "SELECT table_name FROM duckdb_tables() WHERE (database_name, schema_name) = (?, ?) AND table_name ILIKE ?"
_SHOW_TABLES = re.compile(r"""SHOW TERSE TABLES LIKE '(.*)' IN SCHEMA (.*)""", re.DOTALL)
_CREATE_TABLE = re.compile(r'CREATE (OR REPLACE )?TABLE (?:IF NOT EXISTS )?((?:"[^"]*"|[\w.])+)')
_STARTED = datetime.now(UTC)
_DESCRIPTION = ("name", "type", "kind", "null?", "default", "primary key", "comment", "policy name")
_PROPERTY = re.compile(
    r"ALTER TABLE (\w+) (?:MODIFY COLUMN (\w+) )?(?:SET |ADD )?"
    r"(CLUSTER BY|ERROR_LOGGING|MASKING POLICY|ROW ACCESS POLICY) (\S+).*"
)

_COLLATION = re.compile(r"ALTER DATABASE \w+ SET DEFAULT_DDL_COLLATION = '(.*)'")
_SET_TYPE = re.compile(r"""ALTER TABLE (\S+) ALTER COLUMN "(.*)" SET DATA TYPE (\S+)(?: COLLATE '')?""")
_STAR_VIEW = re.compile(r"CREATE VIEW (\w+) AS SELECT \* FROM (\w+)")
_ACCOUNT_PARAMETERS = {"WEEK_START": 7, "WEEK_OF_YEAR_POLICY": 1, "DEFAULT_NULL_ORDERING": "FIRST"}
"""What a session gets unless it sets them. They are reported, and not applied."""

_database = {"collation": ""}
_star_views = {}
"""For each view of `SELECT *`, its table and the columns that this had then."""
_created = {}
"""When each table was last created."""
_foreign_keys = defaultdict(list)
"""For each table, its rows of SHOW IMPORTED KEYS."""
_statements = defaultdict(list)
_properties = defaultdict(dict)
"""For each table, what `_PROPERTY` has set, by property and column. They are reported, and not applied."""
_open_transactions = {}
"""For each session, the statements that its transaction has run."""
_execute = FakeSnowflakeCursor.execute


def _answer(cursor, names, rows):
    """Makes these the rows of the cursor's result."""
    values = exp.values(rows or [("",) * len(names)], "t", [exp.to_identifier(name, quoted=True) for name in names])
    cursor._execute(exp.select("*").from_(values).limit(len(rows)))


def _place(cursor, table):
    names = [part.name if part.quoted else part.name.upper() for part in table.parts]
    return [cursor._conn.database, cursor._conn.schema][: 3 - len(names)] + names


def _properties_of(cursor, table):
    return _properties[tuple(_place(cursor, table))]


def _policy_references(cursor, table):
    """Fakes POLICY_REFERENCES.

    The role has no right on a policy named UNLISTED, so it is left out. With a right on none, the call fails.
    """
    policy = _properties_of(cursor, exp.to_table(table, dialect="snowflake")).get(("ROW ACCESS POLICY", None))
    if policy is None:
        raise ProgrammingError("Insufficient privileges to operate on policies", errno=3001, sqlstate="42501")
    rows = [] if policy == "UNLISTED" else [("ROW_ACCESS_POLICY", policy, None, None)]
    _answer(cursor, ("POLICY_KIND", "POLICY_NAME", "REF_COLUMN_NAME", "REF_ARG_COLUMN_NAMES"), rows)


def _table_facts(cursor, table):
    """Returns a table's metadata. A row access policy hides every row."""
    properties = _properties_of(cursor, table)
    (count,) = cursor._duck_conn.execute(f"SELECT count(*) FROM {table.sql('duckdb')}").fetchone()
    seen = 0 if ("ROW ACCESS POLICY", None) in properties else count
    key = properties.get(("CLUSTER BY", None))
    _answer(cursor, ("CLUSTERING_KEY", "ROW_COUNT", "SEEN"), [(key and f"LINEAR{key}", count, seen)])


def _describe(cursor, table):
    """Fakes DESCRIBE. fakesnow reports no primary key and no comment, and not the type that was declared."""
    rows = []
    place, duck = _place(cursor, table), cursor._duck_conn
    temporary = [] if table.db else duck.execute(_COLUMNS, ["temp", "main", place[2]]).fetchall()
    for name, note, type_, nullable, default in temporary or duck.execute(_COLUMNS, place).fetchall():
        declared, key, comment = json.loads(note) if note else (type_, False, None)
        policy = _properties_of(cursor, table).get(("MASKING POLICY", name))
        rows.append((name, declared, "COLUMN", "NY"[nullable], default, "NY"[key], comment, policy))
    if not rows:
        raise ProgrammingError(f"Table '{table.name}' does not exist or not authorized.", errno=2003, sqlstate="42S02")
    _answer(cursor, _DESCRIPTION, rows)


def _show_tables(cursor, pattern, database, schema):
    """Fakes SHOW TABLES. fakesnow dates every table 1970."""
    rows = [
        (exp.cast(exp.convert(_created.get((database, schema, name), _STARTED).isoformat()), "timestamptz"), name)
        for (name,) in cursor._duck_conn.execute(_TABLES, [database, schema, pattern]).fetchall()
    ]
    _answer(cursor, ("created_on", "name"), rows)


def _note_creation(cursor, command):
    if found := _CREATE_TABLE.match(command):
        place = _place(cursor, exp.to_table(found[2], dialect="snowflake"))
        if found[1] or not cursor._duck_conn.execute(_DEFINITION, place).fetchall():
            _created[tuple(place)] = datetime.now(UTC)


def _define(cursor, statement, options):
    """Notes what `_describe` reports in DuckDB's own comments. Snowflake enforces no primary or foreign key."""
    key = set()
    for constraint in list(statement.find_all(exp.PrimaryKey)):
        key |= {name.name.upper() for name in constraint.pop().find_all(exp.Identifier)}
    for constraint in list(statement.find_all(exp.ForeignKey)):
        parent = constraint.pop().args["reference"].this
        for own, referred in zip(constraint.expressions, parent.expressions, strict=True):
            row = (*_place(cursor, parent.this)[1:], referred.name.upper(), own.name.upper(), constraint.sql())
            _foreign_keys[tuple(_place(cursor, statement.find(exp.Table)))].append(row)
    notes = {}
    for column in statement.find_all(exp.ColumnDef):
        kind, bracket, size = column.kind.sql("snowflake").replace(" ", "").partition("(")
        declared = _SPELLINGS.get(kind, kind) + bracket + size
        comment = column.find(exp.CommentColumnConstraint)
        declared = _DEFAULT_SIZES.get(declared, declared)
        if kind == "VARCHAR" and (collation := _collate(column)):
            declared += f" COLLATE '{collation}'"
        note = declared, column.name.upper() in key, comment and comment.name
        notes[column.this.sql("duckdb")] = json.dumps(note)
        if comment:
            comment.parent.pop()
    _execute_apart(cursor, statement, options)
    table = statement.find(exp.Table).sql("duckdb")
    for name, note in notes.items():
        cursor._duck_conn.execute(f"COMMENT ON COLUMN {table}.{name} IS {exp.Literal.string(note).sql('duckdb')}")


def _collate(column):
    """Gives a text column its own collation or else the database's. Any of them ignores letter case."""
    own = column.find(exp.CollateColumnConstraint)
    collation = own.parent.pop().kind.name if own else _database["collation"]
    if collation:
        column.append("constraints", exp.ColumnConstraint(kind=exp.CollateColumnConstraint(this=exp.var("NOCASE"))))
    return collation


def _execute_apart(cursor, statement, options):
    """Splits the statement. DuckDB adds one column in a statement."""
    for action in statement.args.get("actions") or [None]:
        part = exp.Alter(this=statement.this.copy(), kind="TABLE", actions=[action.copy()]) if action else statement
        _execute(cursor, part.sql("snowflake"), **options)


def _drop_columns(cursor, table, columns, options):
    for column in sqlglot.parse_one(f"SELECT {columns}", dialect="snowflake").expressions:
        _execute(cursor, f"ALTER TABLE {table} DROP COLUMN {column.sql('snowflake')}", **options)


def _columns_of(cursor, table):
    """Returns each column's note, by name."""
    place, duck = _place(cursor, table), cursor._duck_conn
    temporary = [] if table.db else duck.execute(_COLUMNS, ["temp", "main", place[2]]).fetchall()
    return {
        name: json.loads(note or '[""]') for name, note, *_ in temporary or duck.execute(_COLUMNS, place).fetchall()
    }


def _set_type(cursor, table, column, declared):
    """Changes a column's type. Snowflake alters only a length or a precision."""
    table, declared = exp.to_table(table, dialect="snowflake"), _DEFAULT_SIZES.get(declared, declared)
    before, *rest = _columns_of(cursor, table)[column]
    if re.sub(r"\(\d+", "", before) != re.sub(r"\(\d+", "", declared):
        raise ProgrammingError(f"cannot change column {column} from type {before} to {declared}", errno=2108)
    name, kind = table.sql("duckdb"), exp.DataType.build(declared, dialect="snowflake").sql("duckdb")
    cursor._duck_conn.execute(f'ALTER TABLE {name} ALTER "{column}" TYPE {kind}')
    note = exp.Literal.string(json.dumps([declared, *rest])).sql("duckdb")
    cursor._duck_conn.execute(f'COMMENT ON COLUMN {name}."{column}" IS {note}')
    _answer(cursor, ["status"], [("Done",)])


def _refuse_as_snowflake(cursor, command):
    """Rejects what DuckDB would run, but Snowflake's documentation rules out."""
    if not any(word in command.upper() for word in ("REGEXP_LIKE", " OVER ", "LIMIT", *(at[2] for at in _star_views))):
        return
    statement = parse_one(command)
    for reason in chain(_table_faults(cursor, statement), _faults(statement)):
        raise ProgrammingError(f"SQL compilation error: {reason}", errno=1003, sqlstate="42000")


def _table_faults(cursor, statement):
    for table in statement.find_all(exp.Table):
        if not isinstance(table.this, exp.Identifier):
            continue
        base, names = _star_views.get(tuple(_place(cursor, table)), (None, None))
        if base and list(_columns_of(cursor, base)) != names:
            yield f"the columns of view {table.name} no longer match its definition"
        if statement.find(exp.RegexpLike) and any("COLLATE" in note[0] for note in _columns_of(cursor, table).values()):
            yield "REGEXP_LIKE does not support collation"


def _faults(statement):
    for cast in statement.find_all(exp.Cast):
        if type(cast) is exp.Cast and isinstance(cast.this, exp.RegexpReplace) and not cast.to.is_type("varchar"):
            yield "a cast of any text may fail, since it may be computed outside the CASE that guards it"
    for window in statement.find_all(exp.Window):
        frame, order = window.args.get("spec"), window.args.get("order")
        if isinstance(window.this, exp.LogicalOr | exp.LogicalAnd) and (order or frame):
            yield "cumulative window frame unsupported for function BOOLOR_AGG or BOOLAND_AGG"
        if frame and not order:
            yield "window frame requires an ORDER BY clause"
        if frame and frame.text("kind").upper() == "GROUPS":
            yield "syntax error: unexpected 'GROUPS'"
    for limit in statement.find_all(exp.Limit):
        own = {each.alias_or_name for each in limit.parent.find_all(exp.Table, exp.Subquery)}
        if any(column.table and column.table not in own for column in limit.parent.find_all(exp.Column)):
            yield "unsupported subquery type cannot be evaluated"


def _create_like(cursor, statement):
    """Fakes CREATE TABLE LIKE.

    fakesnow copies only the columns' names and types, where Snowflake copies their whole definitions.
    """
    duck, table, model = cursor._duck_conn, statement.this, statement.find(exp.LikeProperty).this
    name = table.sql("duckdb")
    if duck.execute(_COLUMNS, _place(cursor, table)).fetchall():
        _answer(cursor, ["status"], [("Already exists",)])
        return
    (definition,) = duck.execute(_DEFINITION, _place(cursor, model)).fetchone()
    duck.execute(f"CREATE TABLE {name} {definition[definition.index('(') :]}")
    for column, note, *_ in duck.execute(_COLUMNS, _place(cursor, model)).fetchall():
        place = f"{name}.{exp.to_identifier(column, quoted=True).sql('duckdb')}"
        duck.execute(f"COMMENT ON COLUMN {place} IS {exp.convert(note).sql('duckdb')}")
    _answer(cursor, ["status"], [("Created",)])


def _end_transaction(session):
    _open_transactions.pop(session, None)
    if session._in_transaction:
        session._in_transaction = False
        session._duck_conn.rollback()


def _change(cursor, command, options):
    """Runs a write. A statement that fails undoes only itself, where DuckDB gives up the whole transaction."""
    session = cursor._conn
    earlier = _open_transactions.get(session, [])
    try:
        _execute(cursor, command, **options)
    except (ProgrammingError, duckdb.Error) as error:
        _end_transaction(session)
        for again in earlier:
            _change(session.cursor(), *again)
        if isinstance(error, duckdb.ConstraintException):
            logs = ("ERROR_LOGGING", None) in _properties_of(cursor, parse_one(command).find(exp.Table))
            if logs and not getattr(session, "opted_out", False):
                _answer(cursor, ["number of rows inserted"], [(0,)])
                return
            raise ProgrammingError(str(error), errno=100072, sqlstate="22000") from None
        if isinstance(error, duckdb.TransactionException):
            raise ProgrammingError("Statement has locked table", errno=625, sqlstate="57014") from None
        raise
    if session._in_transaction:
        _open_transactions[session] = [*earlier, (command, options)]
    if command.startswith("MERGE"):
        _answer(cursor, ["number of rows inserted"], [(cursor.fetchall()[0][0],)])


def _locks():
    return [
        (parse_one(command).find(exp.Table).sql("snowflake"), id(session))
        for session, changes in list(_open_transactions.items())
        for command, _ in changes
    ]


def _govern(cursor, command, options):
    """Answers what fakesnow does not know of policies, keys, clustering and error logging. Returns whether it did."""
    if command == "ALTER SESSION SET OPT_OUT_ERROR_LOGGING = TRUE":
        cursor._conn.opted_out = True
        _answer(cursor, ["status"], [("Done",)])
    elif found := _COLLATION.fullmatch(command):
        _database["collation"] = found[1]
        _answer(cursor, ["status"], [("Done",)])
    elif found := re.fullmatch(r"SHOW PARAMETERS LIKE '(\w+)'", command):
        _answer(cursor, ("key", "value"), [(found[1], str(cursor._conn.parameters[found[1]]))])
    elif found := _PROPERTY.fullmatch(command):
        _properties_of(cursor, exp.to_table(found[1]))[found[3], found[2]] = found[4]
        _answer(cursor, ["status"], [("Done",)])
    elif "INFORMATION_SCHEMA.POLICY_REFERENCES" in command:
        _policy_references(cursor, options["binding_params"][0])
    elif found := re.fullmatch("SHOW IMPORTED KEYS IN TABLE (.*)", command):
        names = ("pk_schema_name", "pk_table_name", "pk_column_name", "fk_column_name", "fk_name")
        _answer(cursor, names, _foreign_keys[tuple(_place(cursor, exp.to_table(found[1], dialect="snowflake")))])
    elif command.startswith("SELECT CLUSTERING_KEY"):
        _table_facts(cursor, parse_one(command).find(exp.Subquery).find(exp.Table))
    else:
        return False
    return True


def _reshape(cursor, command, options):
    """Runs the DDL that needs patching. Returns whether it did."""
    if found := _STAR_VIEW.fullmatch(command):
        view, table = map(exp.to_table, found.groups())
        _star_views[tuple(_place(cursor, view))] = table, list(_columns_of(cursor, table))
        _execute(cursor, command, **options)
    elif found := re.fullmatch(r"ALTER TABLE (\S+) DROP COLUMN (.*)", command):
        _drop_columns(cursor, *found.groups(), options)
    elif found := _SET_TYPE.fullmatch(command):
        _set_type(cursor, *found.groups())
    elif (statement := parse_one(command)).find(exp.LikeProperty):
        _create_like(cursor, statement)
    elif statement.find(exp.ColumnDef):
        _define(cursor, statement, options)
    else:
        return False
    return True


def _patched_execute(cursor, command, params=None, **options):
    _statements[cursor._conn.schema].append(command)
    if _govern(cursor, command, options):
        return cursor
    verb = command.split()[0].upper()
    if verb in ("COMMIT", "ROLLBACK", "CREATE", "ALTER", "DROP"):
        _open_transactions.pop(cursor._conn, None)
    _note_creation(cursor, command)
    if verb in ("SELECT", "WITH", "INSERT"):
        _refuse_as_snowflake(cursor, command)
    if verb in ("CREATE", "ALTER") and _reshape(cursor, command, options):
        return cursor
    if verb in ("INSERT", "UPDATE", "DELETE", "MERGE", "TRUNCATE"):
        _change(cursor, command, options)
    elif command.startswith("DESCRIBE TABLE"):
        _describe(cursor, parse_one(command).find(exp.Table))
    elif found := _SHOW_TABLES.fullmatch(command):
        _show_tables(cursor, found[1], *(part.name for part in exp.to_table(found[2], dialect="snowflake").parts))
    elif command == "SHOW LOCKS":
        _answer(cursor, ("resource", "transaction"), _locks())
    elif aborted := re.fullmatch(r"SELECT SYSTEM\$ABORT_TRANSACTION\((\d+)\)", command):
        for session in [each for each in _open_transactions if id(each) == int(aborted[1])]:
            _end_transaction(session)
        _answer(cursor, ["status"], [("Aborted",)])
    elif verb == "EXPLAIN":
        cursor._duck_conn.execute("EXPLAIN " + sqlglot.transpile(command[8:], "snowflake", "duckdb")[0])
        _answer(cursor, ["step"], [(1,)])
    else:
        _execute(cursor, command.replace("CURRENT_WAREHOUSE()", exp.convert(cursor._conn.warehouse).sql()), **options)
    return cursor


def _patch():
    FakeSnowflakeCursor.execute = _patched_execute
    FakeSnowflakeCursor._inline_variables = lambda _cursor, command: command  # It sees variables in quoted names.
    transforms.merge = lambda statement: [statement]  # Its own fails in a transaction, and DuckDB has MERGE.
    transforms.integer_precision = lambda node: node  # It holds NUMBER(38,0) in 64 bits.
    transforms.extract_text_length = lambda node: node
    transforms.trim_cast_varchar = lambda node: node  # It drops the side and the characters to trim.
    # Its COPY does not find a temporary table.
    copy_into._describe_table = lambda table, duck, *_: duck.execute(f"DESCRIBE {table.sql('duckdb')}").fetchall()
    copy_into._source_urls = lambda folder, files: [folder + file for file in files]  # FILES fails on a stage.
    to_struct = arrow.timestamp_to_sf_struct  # It returns a null timestamp as 1970.
    arrow.timestamp_to_sf_struct = lambda times: pc.if_else(times.is_null(), None, to_struct(times))
    server.shared_fs.connect("DUTO", "PUBLIC")
    server.shared_fs.create_database_on_connect = server.shared_fs.create_schema_on_connect = False


def _is_signed(token):
    key = serialization.load_pem_public_key(Path(sys.argv[2]).read_bytes())
    der = key.public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
    issuer = f"{SUBJECT}.SHA256:{base64.b64encode(hashlib.sha256(der).digest()).decode()}"
    try:
        jwt.decode(token, key, ["RS256"], issuer=issuer, subject=SUBJECT, options={"require": ["exp", "sub"]})
    except jwt.InvalidTokenError:
        return False
    return True


async def _sign_in(request):
    body = await request.body()
    data = json.loads(gzip.decompress(body) if request.headers.get("Content-Encoding") == "gzip" else body)["data"]
    if data.get("AUTHENTICATOR") != "SNOWFLAKE_JWT" or not _is_signed(data.get("TOKEN", "")):
        return JSONResponse({"data": {}, "code": "390144", "message": "JWT token is invalid.", "success": False})
    response = await server.login_request(request)
    session = server.sessions[json.loads(response.body)["data"]["token"]]
    session.warehouse = request.query_params.get("warehouse")
    session.parameters = _ACCOUNT_PARAMETERS | data.get("SESSION_PARAMETERS", {})
    return response


async def _sign_out(request):
    if request.query_params.get("delete") and (session := server.sessions.get(server.to_token(request))):
        _end_transaction(session)
        session._duck_conn.close()
    return await server.session(request)


async def _sent(request):
    return JSONResponse(_statements[request.path_params["schema"]])


if __name__ == "__main__":
    _patch()
    routes = [
        Route("/session/v1/login-request", _sign_in, methods=["POST"]),
        Route("/session", _sign_out, methods=["POST"]),
        Route("/statements/{schema}", _sent),
    ]
    uvicorn.run(Starlette(routes=routes + server.routes), host="127.0.0.1", port=int(sys.argv[1]), log_level="warning")
