import socket
from pathlib import Path

import psutil
import psycopg
import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from duto_deploy.broker import Broker
from duto_deploy.errors import DeployError
from duto_deploy.postgres import ThrowawayPostgres
from tests.support.waiting import wait_for


def occupy(address):
    host, port = address.split(":")
    return socket.create_server((host, int(port)))


def listening_hosts(pid):
    return {each.laddr.ip for each in psutil.Process(pid).net_connections() if each.status == psutil.CONN_LISTEN}


@pytest.mark.soak
def test_a_broker_survives_kills_and_a_taken_port(tmp_path, kafka_programs, owner, killed_parent, gone):
    folder = tmp_path / "João's data, 1"
    script = """
from pathlib import Path
from duto_deploy.broker import Broker
from duto_deploy.programs import Programs, default_cache
broker = Broker(Path(sys.argv[1]), Programs(default_cache()), owner=sys.argv[2])
broker.start()
ready([broker.pid, broker.bootstrap_servers])
"""
    pid, address = killed_parent(script, folder, owner)
    wait_for(lambda: gone(pid), what="the orphaned broker to stop")

    broker = Broker(folder, kafka_programs, fsync=True, owner=owner)
    assert broker.bootstrap_servers == address
    wait_for(lambda: not psutil.pid_exists(pid) or psutil.Process(pid).num_threads() == 1)
    with occupy(address), broker:
        assert broker.bootstrap_servers != address
        assert listening_hosts(broker.pid) == {"127.0.0.1"}
        client = {"bootstrap.servers": broker.bootstrap_servers, "log_level": 0}
        producer = Producer(client | {"transactional.id": "t"})
        admin = AdminClient(client)
        admin.create_topics([NewTopic("orders", 1)])["orders"].result()
        producer.init_transactions(60)
        producer.begin_transaction()
        producer.produce("orders", b"kept")
        producer.commit_transaction(60)

        broker.kill()  # usually before the commit marker is written, which the next start must then do
        assert (broker.alive(), broker.pid) == (False, None)
        with occupy(broker.bootstrap_servers), pytest.raises(DeployError, match="another program has taken port"):
            broker.start()
        broker.start()
        with Consumer(client | {"group.id": "g"}) as consumer:
            consumer.assign([TopicPartition("orders", 0, 0)])
            assert consumer.poll(60).value() == b"kept"
        pid = broker.pid
    assert gone(pid)


def test_a_broker_that_cannot_start_shows_why(tmp_path, kafka_programs):
    broker = Broker(tmp_path, kafka_programs, settings={"num.io.threads": "many"})
    with pytest.raises(DeployError, match=r"Invalid value many for configuration num\.io\.threads"):
        broker.start()
    assert not broker.alive()


def test_the_secure_listener_asks_for_the_password(secure_broker):
    assert AdminClient(secure_broker.client_settings).list_topics(timeout=60).brokers
    errors = []
    wrong = Producer(secure_broker.client_settings | {"sasl.password": "x", "error_cb": errors.append, "log_level": 0})
    wait_for(lambda: wrong.poll(0.1) and any("Invalid username or password" in str(error) for error in errors))


def test_postgres_keeps_its_data_until_removed(postgres_programs):
    with ThrowawayPostgres(postgres_programs) as server:
        folder, dsn = server.folder, server.dsn()
        assert server.alive()
        with psycopg.connect(dsn) as connection:
            connection.execute("CREATE TABLE t AS SELECT 'ação' AS word")
            assert connection.execute("SHOW listen_addresses").fetchone() == ("127.0.0.1",)
        with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
            psycopg.connect(dsn, password="wrong")
        for end in (server.stop, server.kill):
            end()
            with pytest.raises(psycopg.OperationalError):
                psycopg.connect(dsn)
            server.start()
            with psycopg.connect(dsn) as connection:
                assert connection.execute("SELECT word, length(word) FROM t").fetchall() == [("ação", 4)]
        server.stop()
        with occupy(f"127.0.0.1:{server.port}"), pytest.raises(DeployError, match="already in use"):
            server.start()
    assert not folder.exists()


def test_postgres_and_its_folder_go_with_a_killed_parent(postgres_programs, owner, killed_parent, gone):
    script = """
from duto_deploy.postgres import ThrowawayPostgres
from duto_deploy.programs import Programs, default_cache
server = ThrowawayPostgres(Programs(default_cache()), sys.argv[1])
server.start()
ready([server.pid, str(server.folder)])
"""
    pid, folder = killed_parent(script, owner)
    wait_for(lambda: gone(pid) and not Path(folder).exists())
