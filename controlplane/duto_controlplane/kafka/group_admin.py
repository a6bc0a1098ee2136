"""Makes requests about consumer groups from a child process.

librdkafka's admin client aborts its process, or never answers again, when a group's coordinator becomes unreachable at
the wrong time. So a child makes these requests. It is replaced after any error, and exits when its input ends.
"""

import json
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import msgspec
from confluent_kafka import ConsumerGroupState, ConsumerGroupTopicPartitions, KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from duto_deploy.host.processes import child_environment
from duto_runtime.kafka.clients import Cluster
from duto_runtime.kafka.groups import Commit, commit_of

_TIMEOUT = 5.0
_Commits = list[tuple[str, int, Commit]]


class GroupAdmin:
    """Sends each request to the child as a line of JSON, and starts the child when it is needed."""

    def __init__(self, cluster: Cluster) -> None:
        self._settings = dict(cluster.settings)
        self._lock = threading.Lock()
        self._child: subprocess.Popen[str] | None = None

    def committed(self, generations: Iterable[tuple[str, int]]) -> dict[str, dict[tuple[str, int], Commit]]:
        """Returns, for each group, what the given generation has committed, by topic and partition."""
        wanted = dict(generations)
        commits = msgspec.convert(self._request(_committed, wanted) if wanted else {}, dict[str, _Commits])
        return {group: {(topic, number): commit for topic, number, commit in rows} for group, rows in commits.items()}

    def members(self, group: str) -> list[str | None]:
        """Returns the instance ids of the group's members."""
        return list(self._request(_members, group))

    def is_empty(self, group: str) -> bool:
        """Returns whether the group exists and has no member."""
        return bool(self._request(_is_empty, group))

    def delete(self, group: str) -> bool:
        """Deletes the group. Returns False if it still has members."""
        return bool(self._request(_delete, group))

    def close(self) -> None:
        """Kills the child. The next request starts a new one."""
        with self._lock:
            self._kill_child()

    def _request(self, request: Callable[..., Any], argument: object) -> Any:
        """Runs the function in the child. If a child that was already running fails, a new one tries again."""
        with self._lock:
            for last_try in (self._child is None, True):
                answer = self._exchange([request.__name__, argument])
                if "result" in answer:
                    return answer["result"]
                self._kill_child()
                if last_try:
                    break
        raise KafkaException(KafkaError(answer["code"], answer["text"]))

    def _exchange(self, request: object) -> dict[str, Any]:
        """Writes one request and reads its answer. A new child is first given the cluster's settings."""
        lines = [request]
        if self._child is None:
            command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
            self._child = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, text=True, env=child_environment(), start_new_session=True
            )
            lines.insert(0, self._settings)
        assert self._child.stdin and self._child.stdout  # noqa: PT018
        try:
            print(*map(json.dumps, lines), sep="\n", file=self._child.stdin, flush=True)
            return dict(json.loads(self._child.stdout.readline()))
        except (OSError, ValueError):
            text = "the connection to a group's coordinator broke"  # verbatim: it becomes a driver's error
            return {"code": KafkaError._TRANSPORT, "text": text}

    def _kill_child(self) -> None:
        child, self._child = self._child, None
        if child is not None:
            with suppress(OSError), child:
                child.kill()


def _committed(admin: AdminClient, generations: Mapping[str, int]) -> dict[str, _Commits]:
    send = admin.list_consumer_group_offsets
    futures = {name: send([ConsumerGroupTopicPartitions(name)], request_timeout=_TIMEOUT)[name] for name in generations}
    commits: dict[str, _Commits] = {group: [] for group in futures}
    for group, future in futures.items():
        for partition in future.result().topic_partitions:
            if commit := commit_of(partition, generations[group]):
                commits[group].append((partition.topic, partition.partition, commit))
    return commits


def _members(admin: AdminClient, group: str) -> list[str | None]:
    described = admin.describe_consumer_groups([group], request_timeout=_TIMEOUT)[group].result()
    return [member.group_instance_id for member in described.members]


def _is_empty(admin: AdminClient, group: str) -> bool:
    described = admin.describe_consumer_groups([group], request_timeout=_TIMEOUT)[group].result()
    return bool(described.state == ConsumerGroupState.EMPTY)


def _delete(admin: AdminClient, group: str) -> bool:
    try:
        admin.delete_consumer_groups([group], request_timeout=_TIMEOUT)[group].result()
    except KafkaException as error:
        if error.args[0].code() == KafkaError.NON_EMPTY_GROUP:
            return False
        # A group that Duto may not delete counts as deleted, because Kafka will expire it.
        if error.args[0].code() not in (KafkaError.GROUP_ID_NOT_FOUND, KafkaError.GROUP_AUTHORIZATION_FAILED):
            raise
    return True


def _serve_requests() -> None:
    requests: dict[str, Callable[..., Any]] = {
        each.__name__: each for each in (_committed, _members, _is_empty, _delete)
    }
    admin = Cluster(json.loads(input())).admin()
    for name, argument in map(json.loads, sys.stdin):
        try:
            answer = {"result": requests[name](admin, argument)}
        except KafkaException as error:
            answer = {"code": error.args[0].code(), "text": error.args[0].str()}
        print(msgspec.json.encode(answer).decode(), flush=True)


if __name__ == "__main__":
    _serve_requests()
