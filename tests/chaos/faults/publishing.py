"""Changes of the published pipeline, and a control plane that fails in the middle of one."""

import signal
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import httpx
import psutil

from tests.chaos import pipeline
from tests.chaos.faults import Missed, signals
from tests.chaos.rig import PATIENCE
from tests.support.waiting import wait_for

_TRY_AGAIN = (409, 503)


def republish(rig, chance, _):
    _save_edits(rig, chance.sample(pipeline.NODES, chance.randint(1, 3)))
    return _publish(rig, "/publish")


def roll_back(rig, chance, _):
    current = _version(rig)
    others = [number for number in range(1, current) if _nodes(rig, number) != _nodes(rig, current)]
    if not others:
        raise Missed("no earlier version differs")
    number = chance.choice(others)
    return f"to version {number}: {_publish(rig, f'/versions/{number}/publish')}"


def scale(rig, chance, _):
    nodes, id = _nodes(rig, _version(rig)), chance.choice(pipeline.SCALABLE)
    before = nodes[id]["scale"]["min"]
    copies = chance.choice([count for count in (1, 2, 3) if count != before])
    nodes[id]["scale"] = {"min": copies, "max": copies}
    rig.pipeline.save(*nodes.values())
    _publish(rig, "/publish")
    return f"n{id} from {before} to {copies}"


def kill_control_plane(rig, chance, _):
    """Kills the control plane. Its nodes drain without it, and its successor stops any that remain."""
    with _publishing(rig, chance) as (moment, answer):
        rig.duto.stop(signal.SIGKILL)
        cut_short = isinstance(answer.exception(), httpx.TransportError)
    wait_for(lambda: _starts(rig.duto), PATIENCE, "`duto up` to start again")
    if not cut_short:
        raise Missed("the publish was answered first")
    return moment


def freeze_control_plane(rig, chance, _):
    with _publishing(rig, chance) as (moment, answer), signals.frozen(psutil.Process(rig.duto.process.pid)):
        lasted = signals.last(chance, 8)
        if answer.done():
            raise Missed("the publish was answered first")
    assert answer.result().status_code in (201, *_TRY_AGAIN), answer.result().text
    return f"{moment}, {lasted}"


@contextmanager
def _publishing(rig, chance):
    """Enters while a publish is unanswered: either its function is compiling, or its version has just been stored."""
    _save_edits(rig, {pipeline.GO, chance.choice(pipeline.NODES)})
    before, server = _version(rig), psutil.Process(rig.duto.process.pid)
    moments = {"while it compiled": lambda: _is_compiling(server), "once it was stored": lambda: _version(rig) > before}
    moment = chance.choice(list(moments))
    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(_post, rig, "/publish")
        while not moments[moment]():
            if answer.done():
                raise Missed(f"the publish was answered first, with {answer.result().status_code}")
            time.sleep(0.01)
        yield moment, answer


def _publish(rig, path):
    """Asks until it is accepted, and sees that each process that the plan replaces or retires has ended."""
    before = {node: rig.copies(node) for node in pipeline.NODES}

    def accepted():
        answer = _post(rig, path)
        assert answer.status_code in (201, *_TRY_AGAIN), answer.text
        return answer.json() if answer.status_code == 201 else None

    published = wait_for(accepted, PATIENCE, "a publish to be accepted")
    changes, nodes = published["plan"]["nodes"], _nodes(rig, published["version"])
    restarted = [change["id"] for change in changes if change["action"] == "restart"]
    ending = [copy.process for node in restarted for copy in before[node]]
    wait_for(lambda: all(map(signals.is_gone, ending)), PATIENCE, "the old copies to end")
    wanted = {id: node["scale"]["min"] for id, node in nodes.items()}
    wait_for(lambda: {id: len(rig.copies(id)) for id in nodes} == wanted, PATIENCE, f"the copies to be {wanted}")
    if not ending and {id: len(copies) for id, copies in before.items()} == wanted:
        raise Missed("no process changed")
    return f"restarted {', '.join(f'n{id}' for id in restarted) or 'none'}"


def _post(rig, path):
    return rig.duto.api.post(f"/pipelines/{rig.pipeline.name}{path}", json={})


def _save_edits(rig, ids):
    nodes = _nodes(rig, _version(rig))
    for id in ids:
        pipeline.edit(nodes[id])
    rig.pipeline.save(*nodes.values())


def _nodes(rig, version):
    return {node["id"]: node for node in rig.pipeline.call("GET", f"/versions/{version}")["document"]["nodes"]}


def _version(rig):
    """Reads the version from the store itself, which knows before the API has answered."""
    with closing(sqlite3.connect(f"file:{rig.duto.home / 'duto.db'}?mode=ro", uri=True, timeout=30)) as store:
        return store.execute("SELECT max(number) FROM duto_versions").fetchone()[0]


def _is_compiling(server):
    with suppress(psutil.Error):
        return any(child.cmdline()[1:2] == ["build"] for child in server.children())


def _starts(duto):
    """Starts Duto. It refuses to start while it cannot reach Kafka, and a supervisor would then try again."""
    said = duto.log.stat().st_size
    try:
        duto.start()
    except AssertionError:
        if b"Kafka" not in duto.log.read_bytes()[said:]:
            raise
        return False
    return True
