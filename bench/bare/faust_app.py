"""A bare Faust worker: `python -m bench.bare.faust_app SERVERS GROUP SOURCE TARGET PARTITIONS GUARANTEE`.

It runs `AGENTS`, as the node does. It imports nothing of Duto's, and runs until it is killed.
"""

import sys
from types import SimpleNamespace

from bench.bare.sign_in import client

AGENTS = """
totals = duto.app.Table("totals", default=lambda: [0, 0])
out = duto.output()

@duto.app.agent(duto.input(key_type=str))
async def add(stream):
    async for state, order in stream.items():
        count, cents = totals[state]
        totals[state] = total = [count + 1, cents + round(order["preco"] * 100)]
        await out.send(key=state, value=total)
"""


def work(servers: str, group: str, source: str, target: str, partitions: str, guarantee: str) -> None:
    import tempfile

    import faust

    user, password = map(client(servers).get, ("sasl.username", "sasl.password"))
    with tempfile.TemporaryDirectory() as folder:
        app = faust.App(
            group,
            broker=f"kafka://{servers}",
            broker_credentials=faust.SASLCredentials(username=user, password=password) if user else None,
            datadir=folder,
            web_enabled=False,
            topic_disable_leader=True,
            topic_partitions=int(partitions),
            processing_guarantee=guarantee,
            broker_commit_interval=0.25,
            broker_session_timeout=6,
            broker_heartbeat_interval=1,
            producer_linger=0.02,
            stream_recovery_delay=0,
        )
        supplied = SimpleNamespace(app=app, input=lambda **o: app.topic(source, **o), output=lambda: app.topic(target))
        exec(AGENTS, {"__name__": "agents", "duto": supplied})
        app.finalize()
        faust.Worker(app, loglevel="error", quiet=True, redirect_stdouts=False).execute_from_commandline()


if __name__ == "__main__":
    work(*sys.argv[1:])
