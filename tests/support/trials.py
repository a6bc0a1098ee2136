"""Builds pipelines for the tests of `duto try` and `duto test`."""

from textwrap import dedent

from duto_controlplane.documents.parsing import to_yaml

SAME = "def process(message):\n    return message\n"


def python(id, reads, source=SAME, **config):
    return {"id": id, "type": "transform.python", "from": reads, "config": {"source": dedent(source), **config}}


def write_pipeline(folder, *nodes, name="p"):
    path = folder / "pipeline.yaml"
    path.write_text(to_yaml({"name": name, "nodes": list(nodes)}))
    return path


def changes(item):
    """Returns the path, `before` and `after` of each difference of a message or a case."""
    return [(each["path"], each["before"], each["after"]) for each in item["differences"]]
