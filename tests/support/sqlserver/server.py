"""Runs the fake server: `python -m tests.support.sqlserver.server PORT`. It ends when its stdin closes.

Its first line of stdin is the password of `sa`. Queries and writes go through SQLGlot; the statements that administer
a database are read here.
"""

import json
import pickle
import re
import socketserver
import sys
import threading
import traceback
from itertools import count

from tests.support.sqlserver.capture import Capture
from tests.support.sqlserver.database import NAME, Column, Database, unquoted
from tests.support.sqlserver.translation import quote, table_name
from tests.support.sqlserver.values import ServerError

_TABLE = rf"{NAME}\.{NAME}"
_STRING = r"N?'(?:[^']|'')*'"
_DEFINITION = re.compile(rf"(?:{NAME}|\([^()]*\)|[^,()\[])+")
_DATABASES = {}
_PASSWORDS = {}
_LANGUAGES = {}
_PHRASES = {"Brazilian": {"The SELECT permission was denied on the object": "A permissão SELECT foi negada no objeto"}}
_STATEMENTS = []
_COLUMN_IDS = count(100)


def statement(pattern):
    def register(method):
        _STATEMENTS.append((re.compile(pattern, re.S), method))
        return method

    return register


def _text(literal):
    return literal.removeprefix("N")[1:-1].replace("''", "'")


class Connection(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True
    deferred = False
    database = language = lock_timeout = None

    def handle(self):
        try:
            for line in self.rfile:
                action, *arguments = json.loads(line, object_hook=lambda data: bytes.fromhex(data["hex"]))
                try:
                    reply = None, {"login": self.login, "execute": self.execute, "end": self.end}[action](*arguments)
                except ServerError as error:
                    state, text = error.args
                    for english, phrase in _PHRASES.get(self.language, {}).items():
                        text = text.replace(english, phrase)
                    reply = state, text
                except UnicodeDecodeError as error:
                    reply = error, None
                except Exception:
                    reply = "42000", traceback.format_exc()
                self.wfile.write(pickle.dumps(reply))
        except OSError:
            pass
        finally:
            if self.database:
                self.end("ROLLBACK")

    def login(self, user, password, database):
        if _PASSWORDS.get(user) != password:
            raise ServerError("28000", f"Login failed for user '{user}'.")
        if database not in _DATABASES:
            raise ServerError("42000", f'Cannot open database "{database}" requested by the login. The login failed.')
        self.user = "dbo" if user == "sa" else user
        self.language = _LANGUAGES.get(user)
        self.database, self.capture = _DATABASES[database]

    def execute(self, text, parameters, autocommit):
        """Runs a statement.

        One transaction is open at a time. Other writers wait for it, as do readers of what it has changed.
        """
        database = self.database
        with database.lock:
            if not database.lock.wait_for(
                lambda: database.writer in (None, self) or database.is_unblocked(text), self.lock_timeout
            ):
                raise ServerError("42000", "Lock request time out period exceeded.")
            if database.writer is None:
                database.sqlite.execute("BEGIN")
                database.writer = self
            return self.run(text, parameters, autocommit)

    def run(self, text, parameters, autocommit):
        self.database.user, self.parameters = self.user, parameters
        try:
            for pattern, method in _STATEMENTS:
                if found := pattern.fullmatch(text.strip()):
                    return method(self, *found.groups()) or ([], [])
            return self.database.run(text, parameters, self.deferred)
        finally:
            if autocommit:
                self.end("COMMIT")

    def end(self, how):
        with self.database.lock:
            if self.database.writer is self:
                self.database.end(how)
                self.database.writer = None
                self.database.lock.notify_all()

    @statement(r"SET LOCK_TIMEOUT (\d+)")
    def set_lock_timeout(self, millis):
        self.lock_timeout = int(millis) / 1000

    @statement(r"SET LANGUAGE (\w+)")
    def set_language(self, language):
        self.language = language

    @statement(r"ALTER LOGIN (\w+) WITH DEFAULT_LANGUAGE = (\w+)")
    def set_default_language(self, name, language):
        _LANGUAGES[name] = language

    @statement(rf"SET DEADLOCK_PRIORITY LOW|CREATE SCHEMA {NAME}|CREATE USER \w+ FOR LOGIN \w+")
    def nothing(self):
        pass

    @statement(r"DBCC TRACEON \(8207, -1\)|DBCC TRACE(OFF) \(8207, -1\)")
    def defer_updates(self, off):
        self.deferred = not off

    @statement(r"CREATE DATABASE (\w+)")
    def create_database(self, name):
        _DATABASES[name] = (database := Database(name)), Capture(database)

    @statement(r"DROP DATABASE (\w+)")
    def drop_database(self, name):
        del _DATABASES[name]

    @statement(rf"CREATE LOGIN (\w+) WITH PASSWORD = ({_STRING})")
    def create_login(self, name, password):
        _PASSWORDS[name] = _text(password)

    @statement(rf"(GRANT|REVOKE) SELECT ON (?:SCHEMA::(\w+)|({_TABLE})) (?:TO|FROM) ({NAME})")
    def grant(self, verb, schema, table, user):
        grants = self.database.grants
        (grants.add if verb == "GRANT" else grants.discard)((unquoted(user), (schema or table_name(table)).lower()))

    @statement(rf"ALTER ROLE ({NAME}) ADD MEMBER ({NAME})")
    def join(self, role, user):
        self.database.members.add((unquoted(role), unquoted(user)))

    @statement(r"EXEC sys\.(sp_cdc_\w+)(.*)")
    def call(self, name, text):
        given = iter(self.parameters)
        arguments = {
            argument: next(given) if value == "?" else None if value == "NULL" else _text(value)
            for argument, value in re.findall(rf"@(\w+) = (\?|NULL|{_STRING})", text)
        }
        return getattr(self.capture, name)(**arguments)

    @statement(rf"CREATE TABLE ({_TABLE}) \((.*)\)")
    def create_table(self, name, body):
        columns, indexes = [], {}
        for part in _DEFINITION.findall(body):
            if key := re.fullmatch(r"\s*PRIMARY KEY \((.*)\)\s*", part):
                indexes[""] = key[1]
                continue
            columns.append(Column.parse(part, len(columns) + 1))
            if "PRIMARY KEY" in part:
                indexes[""] = re.search(NAME, part)[0]
        self.database.create(table_name(name), columns, indexes)

    @statement(rf"CREATE UNIQUE INDEX (\w+) ON ({_TABLE}) \((.*)\)")
    def create_index(self, name, table, columns):
        self.database.index(self.database.table(table_name(table)), name, columns)

    @statement(rf"DROP TABLE ({_TABLE})")
    def drop_table(self, name):
        table = self.database.table(table_name(name))
        for instance in self.capture.of(table):
            self.capture.sp_cdc_disable_table(*table.name.split(".", 1), instance.name)
        self.database.drop(table)

    @statement(rf"(ALTER TABLE ({_TABLE}) (ADD|DROP COLUMN|ALTER COLUMN) (.*))")
    def alter_table(self, text, name, verb, definition):
        table, retyped = self.database.table(table_name(name)), None
        alter = f"ALTER TABLE {quote(table.name)}"
        self.database.drop_triggers(table)
        if verb == "ADD":
            table.columns.append(column := Column.parse(definition, next(_COLUMN_IDS)))
            self.database.sqlite.execute(f"{alter} ADD {column.sql()}")
        elif verb == "DROP COLUMN":
            table.columns = [column for column in table.columns if column.name != unquoted(definition)]
            self.database.sqlite.execute(f"{alter} DROP COLUMN {quote(unquoted(definition))}")
        else:
            retyped = Column.parse(definition, 0)
            next(column for column in table.columns if column.name == retyped.name).type = retyped.type
        self.database.describe(table)
        self.capture.altered(table, text, retyped)


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = allow_reuse_address = True


if __name__ == "__main__":
    _PASSWORDS["sa"] = sys.stdin.readline().strip()
    _DATABASES["master"] = Database("master"), None
    server = Server(("127.0.0.1", int(sys.argv[1])), Connection)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print("ready", flush=True)
    sys.stdin.read()
