"""Fakes the Schema Registry's REST API, as far as Duto uses it."""

import json
from base64 import b64encode
from collections import defaultdict
from urllib.parse import unquote
from uuid import UUID

from aiohttp import web

from tests.support.http_receiver import Receiver


def _error(code, message):
    return web.json_response({"error_code": code, "message": message}, status=int(str(code)[:3]))


class SchemaRegistry(Receiver):
    """`with SchemaRegistry() as registry` runs one. Its only compatibility rule: a `frozen` subject takes no more."""

    def __init__(self):
        super().__init__()
        self.answer = self._serve
        self.settings = {"url": self.url, "username": "duto", "password": "registry-password"}
        self.subjects = defaultdict(list)
        self.frozen = set()
        self._ids = {}

    def add(self, subject, schema, **more):
        """Returns the schema's id, which is the same under every subject. The first needs two bytes."""
        text = json.dumps(schema)
        id = self._ids.setdefault(text, 258 + len(self._ids))
        if all(version["id"] != id for version in self.subjects[subject]):
            version = len(self.subjects[subject]) + 1
            self.subjects[subject].append({"subject": subject, "version": version, "id": id, "schema": text, **more})
        return id

    def guid(self, id):
        return UUID(int=id << 64 | id)

    def _serve(self, seen):
        if seen.headers.get("Authorization") != "Basic " + b64encode(b"duto:registry-password").decode():
            return _error(401, "Unauthorized")
        schema = json.loads(json.loads(seen.body)["schema"]) if seen.body else None
        match [seen.method, *map(unquote, seen.path.split("/")[1:])]:
            case ["GET", "subjects"]:
                return web.json_response(list(self.subjects))
            case ["GET", "schemas", "ids" | "guids" as kind, wanted]:
                for version in (version for versions in self.subjects.values() for version in versions):
                    if wanted == str(version["id"] if kind == "ids" else self.guid(version["id"])):
                        return web.json_response({k: version[k] for k in version.keys() - {"id", "subject", "version"}})
                return _error(40403, f"Schema {wanted} not found")
            case ["POST", "subjects", subject, "versions"]:
                if subject in self.frozen:
                    return _error(409, "Schema being registered is incompatible with an earlier schema")
                return web.json_response({"id": self.add(subject, schema)})
            case [_, "subjects", subject, *_] if subject not in self.subjects:
                return _error(40401, f"Subject '{subject}' not found.")
            case ["POST", "subjects", subject]:
                found = [version for version in self.subjects[subject] if json.loads(version["schema"]) == schema]
                return web.json_response(found[0]) if found else _error(40403, "Schema not found")
            case ["GET", "subjects", subject, "versions", version]:
                return web.json_response(self.subjects[subject][-1 if version == "latest" else int(version) - 1])
        return _error(404, "HTTP 404 Not Found")
