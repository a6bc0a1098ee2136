"""Runs the shared file writer against a folder on local disk, without Kafka."""

import hashlib
import json
import shutil
import tempfile
from datetime import datetime
from functools import partial
from pathlib import Path

from duto_nodes.connections.filesystem import Folder
from duto_nodes.outputs.files.config import FileConfig
from duto_nodes.outputs.files.output import FileOutput
from duto_runtime import Batch, Context, Message, Seal


def at(iso_time):
    return round(datetime.fromisoformat(iso_time).timestamp() * 1000)


NOON = at("2031-05-06T12:00:00Z")
AGREED = {}


def _agree(agreed, name, proposal):
    if proposal is not None:
        agreed.setdefault(name, json.dumps(proposal))
    return json.loads(agreed.get(name, "null"))


class DiskFolder(Folder):
    def __init__(self, root, ignore_case):
        self.root = root
        self.ignore_case = ignore_case
        self.puts_left = None

    def _at(self, path):
        return self.root / (str(path).lower() if self.ignore_case else path)

    def open(self):
        self.root.mkdir(exist_ok=True)

    def put(self, local, path, content_type):
        if self.puts_left is not None:
            self.puts_left -= 1
            if self.puts_left < 0:
                raise ConnectionError
        target = self._at(path)
        if target.exists():
            return False
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(local, target)
        return True

    def size(self, path):
        return self._at(path).stat().st_size if self._at(path).exists() else None

    def get(self, path, local):
        shutil.copyfile(self._at(path), local)

    def check(self):
        return "writable"

    def close(self):
        pass

    def classify(self, error):
        return None


class Writer(FileOutput):
    """Writes files to a local folder. Each instance under one `home` is a new attempt at the same destination."""

    def __init__(self, home, *, generation=1, ignore_case=False, **settings):
        scratch = Path(tempfile.mkdtemp(dir=home))
        agree = partial(_agree, AGREED.setdefault(home, {}))
        context = Context(
            pipeline="vendas", pipeline_id="p", node=3, generation=generation, scratch=scratch, agree=agree
        )
        super().__init__(FileConfig(**settings), context)
        self.disk = DiskFolder(home / "base", ignore_case)
        self.open()

    def folder(self):
        return self.disk

    def stage(self, messages):
        """Writes as the runtime does when it repeats a seal. Returns the reasons for dead letters, by index."""
        rejections, done = {}, 0
        while done < len(messages):
            batch = Batch.of(messages[done:])
            self.write(batch)
            assert batch.handled > 0
            rejections |= {done + index: reason for index, reason in batch.rejections.items()}
            done += batch.handled
        return rejections

    def deliver(self, messages, name="first", time=NOON, late=False):
        rejections = self.stage(messages)
        self.send(seal(name, time, late))
        return rejections

    def files(self):
        root = self.disk.root
        return dict(sorted((str(p.relative_to(root)), p.read_bytes()) for p in root.rglob("*") if p.is_file()))

    def only(self):
        (content,) = self.files().values()
        return content


def seal(name="first", time=NOON, late=False):
    return Seal(hashlib.sha256(name.encode()).hexdigest(), time, late)


def message(value, key=None, **fields):
    value, key = (each.encode() if isinstance(each, str) else each for each in (value, key))
    return Message(key, value, **{"topic": "pedidos", "timestamp": NOON, **fields})


def messages(*values):
    return [message(value) for value in values]
