"""The chart and the runner on a real API server, with its real controllers, as the chart's service account."""

import json
import signal
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import replace

import httpx
import pytest
from lightkube.utils.quantity import parse_quantity
from msgspec.structs import replace as edited

from duto_deploy.errors import DeployError
from duto_deploy.kubernetes import applier
from duto_deploy.kubernetes.api import Api
from duto_deploy.kubernetes.options import Options
from duto_deploy.kubernetes.runner import KubernetesRunner, choose_scaling
from duto_deploy.runner import NodeRef, Workload
from duto_runtime.sdk.spec import KAFKA_FILE, Address, Source, Spec
from tests.support.duto import PASS_THROUGH, Duto, go, http_input, postgres, query, row_count
from tests.support.kubelet import Kubelet
from tests.support.kubernetes import Cluster
from tests.support.mirrored_source import NEW_TABLE, made_at, mirror, new_source
from tests.support.traffic import TABLE, Traffic
from tests.support.waiting import wait_for

REQUIRED = {"image": "duto:test", "existingSecret": "duto", "kafka": {"bootstrapServers": "127.0.0.1:1"}}
NODE_KINDS = ("statefulsets", "deployments", "services", "secrets", "horizontalpodautoscalers", "pods")


@pytest.fixture(scope="module")
def cluster(programs, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("kubernetes"), programs) as started:
        yield started


class ServiceTraffic(Traffic):
    """Sends each request where the Service would send it."""

    def __init__(self, kubelet, service):
        self._route = lambda: kubelet.route(service)
        wait_for(self._route, what="a pod behind the Service")
        super().__init__(None, pause=0.05)

    _endpoint = property(lambda self: f"http://{self._route() or ''}/", lambda *_: None)


def control_plane(kubelet):
    """Returns the chart's pods that are up, by role."""
    roles = {}
    for pod in kubelet.running("duto-"):
        if "duto/node" not in pod.manifest["metadata"]["labels"]:
            with suppress(httpx.TransportError):
                roles[httpx.get(f"http://{pod.address}:8420/livez", trust_env=False, timeout=60).json()["role"]] = pod
    return roles


def point_at(duto, pod):
    duto.env["DUTO_URL"] = f"http://{pod.address}:8420"
    duto.api.base_url = f"{duto.env['DUTO_URL']}/api/v1"


def install(cluster, duto, broker, database, **values):
    """Installs the chart in a new namespace, and returns that."""
    namespace = cluster.namespace()
    settings = {"DUTO_DATABASE": database, "DUTO_MASTER_KEY": "k" * 40, "DUTO_TOKEN": duto.token}
    namespace.call("POST", "secrets", {"metadata": {"name": "duto"}, "stringData": settings})
    namespace.install(**REQUIRED | {"kafka": {"bootstrapServers": broker.bootstrap_servers}} | values)
    return namespace


@pytest.mark.soak
def test_a_mirror_finds_its_first_table_and_leaves_no_slot_behind(cluster, broker, postgres_server, database, tmp_path):
    duto, first, second = Duto(tmp_path / "client"), new_source(postgres_server), new_source(postgres_server)
    with Kubelet(install(cluster, duto, broker, database, replicas=1), tmp_path) as kubelet, closing(duto.api):
        point_at(duto, wait_for(lambda: control_plane(kubelet).get("leader"), 180, "a leader"))
        pipeline, erp = duto.pipeline(), duto.secret(first)
        # The pattern matches nothing yet, so n1 starts with no topic.
        reader = postgres(3, ["n1", "n2"], duto.secret(database), "{table}")
        pipeline.publish(mirror(erp, tables=["vendas.i*"], on_gap="snapshot"), http_input(2), reader)
        pipeline.wait(lambda nodes: nodes[1]["retained_bytes"] is not None, "the slot's WAL")
        query(first, NEW_TABLE.format("itens"))
        wait_for(lambda: row_count(database, "itens") == 3, 120, "the new table")

        duto.call("PUT", f"/secrets/{erp}", {"value": second})
        wait_for(lambda: (made_at(first), made_at(second)) == ((0, 0), (1, 1)), 120, "the slot to move")
        pipeline.delete()
        wait_for(lambda: made_at(second) == (0, 0), 120, "the slot to go")


@pytest.mark.soak
def test_the_chart_runs_a_pipeline_through_changes_and_the_loss_of_its_control_plane(
    cluster, broker, database, tmp_path
):
    duto = Duto(tmp_path / "client")
    namespace = install(cluster, duto, broker, database)
    query(database, TABLE)

    def uids():
        return {name: pod["metadata"]["uid"] for name, pod in namespace.all("pods").items()}

    with Kubelet(namespace, tmp_path) as kubelet, closing(duto.api):
        roles = wait_for(lambda: len(found := control_plane(kubelet)) == 2 and found, 180, "a leader and a standby")
        point_at(duto, roles["standby"])
        pipeline, secret = duto.pipeline(), duto.secret(database)
        n1, n2, n3 = (f"duto-{pipeline.name}-n{id}" for id in (1, 2, 3))
        two = {"scale": {"min": 2, "max": 2}}
        nodes = [http_input(port=80) | {"scale": {"max": 1}}, go(2, ["n1"]) | two, postgres(3, ["n2"], secret)]
        pipeline.save(*nodes)
        assert [warning["code"] for warning in pipeline.call("GET", "/plan")["warnings"]] == ["open_endpoint"]
        pipeline.publish()
        status = pipeline.wait_running()
        assert status[1]["endpoint"] == f"http://{n1}.{namespace.name}.svc:80/"
        assert [(each["id"], each["pod"]) for each in status[2]["replicas"]] == [(0, f"{n2}-0"), (1, f"{n2}-1")]
        assert f"{n3}-0" in duto.cli("status", pipeline.name, env={"COLUMNS": "250"}).stdout

        # Only the node that names a secret has it, and no pod has a token or a credential in its manifest.
        password = database.split(":")[2].partition("@")[0]
        holders = [name for name in namespace.all("secrets") if password in str(namespace.secret(name))]
        assert [name.startswith(n3) for name in holders] == [True]
        for pod in namespace.all("pods").values():
            assert [volume["name"] for volume in pod["spec"]["volumes"]] == ["duto", "tmp"]
            assert password not in json.dumps(pod)

        with ServiceTraffic(kubelet, namespace.all("services")[n1]) as traffic:
            traffic.wait_for_more()
            wait_for(lambda: row_count(database), what="the first rows")

            # Only changed nodes roll, and the Input refuses nothing meanwhile.
            before = uids()
            nodes[0]["config"]["auth"] = "none"
            nodes[1]["config"]["source"] = PASS_THROUGH + "// again\n"
            pipeline.publish(*nodes)
            wait_for(lambda: set(before.values()) & set(uids().values()) == {before[f"{n3}-0"]}, 120, "the rollout")
            pipeline.wait_running()
            wait_for(lambda: len(namespace.all("secrets")) == 3, what="the old Secrets to go")

            # The single-copy node's machine is cut off, and its pod replaced. The old process must never write again.
            (old,) = kubelet.running(n3)
            old.cut_off = True
            old.process.send_signal(signal.SIGSTOP)
            namespace.call("DELETE", f"pods/{old.name}", {"gracePeriodSeconds": 0})
            (new,) = wait_for(lambda: old.gone and kubelet.running(n3), 120, "a new pod")
            wait_for(lambda: new.said('"running"'), 120, "the new copy to take over")
            old.process.send_signal(signal.SIGCONT)
            wait_for(lambda: old.said("waits to be removed"), 120, "the old copy to be restarted, and wait")
            assert (len(new.logs), uids()[new.name]) == (1, new.uid)

            # A hung process is an event, and its log is still there.
            pid = new.process.pid
            new.fail_liveness()
            wait_for(lambda: [e for e in pipeline.call("GET", "/events")["items"] if e["kind"] == "hung"])
            pipeline.wait(lambda now: now[3]["state"] == "running" and now[3]["replicas"][0]["restarts"] == 1, "n3")
            starts = [record for record in pipeline.logs(3) if record["event"] == "starting"]
            assert [(record["pid"], record["pod"]) for record in starts] == [
                (pid, new.name),
                (new.process.pid, new.name),
            ]
            later = pipeline.call("GET", "/nodes/3/logs", cursor=starts[0]["time"])["items"]
            assert [record for record in later if record["event"] == "starting"] == starts[1:]

            # A rightful pod that is fenced all the same, here by the old one without its mark, is replaced.
            (tmp_path / old.uid / "tmp" / "fenced").unlink()
            old.process.kill()
            wait_for(lambda: uids().get(new.name) not in (None, new.uid), 120, "the fenced pod to be replaced")
            old.cut_off = False
            pipeline.wait_running()

            # The standby takes over from a killed leader. Then, with no control plane at all, rows still arrive.
            old.join()
            before = uids()
            roles["leader"].process.kill()
            assert pipeline.call("GET")["version"] == 2
            assert control_plane(kubelet)["leader"] is roles["standby"]
            namespace.call("PATCH", "deployments/duto", {"spec": {"replicas": 0}})
            wait_for(lambda: not namespace.all("pods", "app.kubernetes.io/name=duto"), 120, "no control plane")
            traffic.wait_for_more()
            rows = len(traffic.acknowledged)
            wait_for(lambda: row_count(database) >= rows, 120, "rows with no control plane")
            namespace.call("PATCH", "deployments/duto", {"spec": {"replicas": 1}})
            point_at(duto, wait_for(lambda: control_plane(kubelet).get("leader"), 180, "a new control plane"))
            pipeline.wait_running()
            assert uids() == before

        pipeline.wait_caught_up()
        assert traffic.statuses == {202}
        traffic.check(database)

        pipeline.call("POST", "/nodes/2/pause")
        assert [name for name in uids() if name.startswith(n2)] == []
        pipeline.delete()
        wait_for(lambda: not any(map(namespace.all, NODE_KINDS)), 120, "everything to be cleaned up")


def workload(node, pipeline="shop", copies=1, max_copies=1, kafka=None, **fields):
    spec = Spec(
        pipeline=pipeline,
        pipeline_id="id",
        node=node,
        type="any",
        config={},
        state_topic="state",
        dead_letter_topic="dead",
        **fields,
    )
    return Workload(spec, {KAFKA_FILE: json.dumps(kafka or {"bootstrap.servers": "b:9092"})}, copies, max_copies)


def consumer(node, **fields):
    return workload(node, group="g", sources=[Source("t", "1")], **fields)


def listener(node, **fields):
    return workload(node, listen=Address("127.0.0.1", 8080), **fields)


class Bench:
    """Runners in a namespace that has the chart's account and no kubelet, so its pods stay pending."""

    def __init__(self, namespace, stack):
        self.namespace, self._stack = namespace, stack

    def api(self):
        return self._stack.enter_context(closing(Api(None)))

    def runner(self, **options):
        options = Options(**{"store": "ours", "key": "key", "image": "duto:test"} | options)
        return self._stack.enter_context(closing(KubernetesRunner(self.api(), options)))

    def copies(self, plural="statefulsets"):
        return {name: each["spec"]["replicas"] for name, each in self.namespace.all(plural).items()}


def drive(runner, workloads, condition):
    return wait_for(lambda: runner.apply(workloads) or condition())


@pytest.fixture
def bench(cluster, monkeypatch):
    namespace = cluster.namespace()
    namespace.install(**REQUIRED, replicas=0)
    monkeypatch.setenv("KUBECONFIG", str(namespace.kubeconfig("duto")))
    with ExitStack() as stack:
        yield Bench(namespace, stack)


def test_the_runner_keeps_its_namespace_as_wanted_and_touches_nothing_else(bench, monkeypatch):
    namespace = bench.namespace
    namespace.call("POST", "secrets", {"metadata": {"name": "theirs"}, "stringData": {"a": "b"}})
    runner = bench.runner(
        environment={"REGION": "sul"},
        pod={"spec": {"nodeSelector": {"pool": "data"}, "securityContext": {"fsGroup": None}}},
        container={"resources": {"limits": {"memory": "3Gi"}}, "env": [{"name": "HOME", "value": "/tmp/home"}]},
        service={"metadata": {"annotations": {"team": "data"}}},
    )
    long, twin = (consumer(999_999, pipeline=f"{'9' * 49}{end}") for end in "ab")
    wanted = [listener(1), consumer(2, copies=2), long, twin]
    pods = drive(runner, wanted, lambda: len(found := namespace.all("pods")) == 5 and found)
    pod = pods["duto-shop-n2-1"]["spec"]
    (container,) = pod["containers"]
    assert (pod["nodeSelector"], "fsGroup" in pod["securityContext"]) == ({"pool": "data"}, False)
    assert container["resources"] == {"limits": {"memory": "3Gi"}, "requests": {"cpu": "100m", "memory": "256Mi"}}
    variables = {each["name"]: each.get("value") or each["valueFrom"] for each in container["env"]}
    region = variables["REGION"]["secretKeyRef"]
    assert (variables["HOME"], namespace.secret(region["name"])[region["key"]]) == ("/tmp/home", b"sul")
    service = namespace.all("services")["duto-shop-n1"]
    assert service["metadata"]["annotations"] == {"team": "data"}
    assert len(namespace.all("pods", "duto/pipeline=shop")) == 3

    # What is edited or deleted behind its back is put right.
    namespace.call("PATCH", "statefulsets/duto-shop-n2", {"spec": {"replicas": 0, "revisionHistoryLimit": 5}})
    namespace.call("DELETE", f"secrets/{region['name']}")
    drive(runner, wanted, lambda: bench.copies()["duto-shop-n2"] == 2 and region["name"] in namespace.all("secrets"))
    assert namespace.all("statefulsets")["duto-shop-n2"]["spec"]["revisionHistoryLimit"] == 0

    # A rotated secret replaces that node's pods, although they never got ready.
    def mounted():
        pods = namespace.all("pods", "duto/node=2").values()
        return [pod["spec"]["volumes"][0]["secret"]["secretName"] for pod in pods]

    wanted[1] = replace(wanted[1], secrets=wanted[1].secrets | {"password": "new"})
    drive(runner, wanted, lambda: len(now := mounted()) == 2 and region["name"] not in now)
    drive(runner, wanted, lambda: runner.settled() and region["name"] not in namespace.all("secrets"))

    # At rest it makes no call.
    with monkeypatch.context() as patch:
        for method in ("apply", "delete"):
            patch.setattr(Api, method, lambda *call: pytest.fail(f"called the API server: {call[1]}"))
        runner.forget([each.ref for each in wanted])
        runner.apply(wanted)

    # Another runner knows what runs, and one of another store refuses to start.
    assert bench.runner().live() == {each.ref: dict.fromkeys(range(each.copies), each.spec) for each in wanted}
    with pytest.raises(DeployError, match="nodes of a Duto with another store"):
        bench.runner(store="theirs")

    # A paused Input keeps its address, and a removed one does not.
    drive(runner, [], lambda: not runner.live() and not namespace.all("secrets"))
    assert namespace.all("services")["duto-shop-n1"]["metadata"]["uid"] == service["metadata"]["uid"]
    runner.forget([])
    drive(runner, [], lambda: not any(map(namespace.all, NODE_KINDS)))
    assert namespace.secret("theirs") == {"a": b"b"}


def test_a_pod_on_a_lost_machine_is_given_up_on(bench, monkeypatch):
    monkeypatch.setattr(applier, "LOST_SECONDS", 0.5)
    namespace = bench.namespace
    runner = bench.runner(pod={"spec": {"nodeName": "lost", "terminationGracePeriodSeconds": 1}})
    (before,) = drive(runner, [consumer(1)], lambda: namespace.all("pods")).values()
    assert "deletionTimestamp" in namespace.call("DELETE", "pods/duto-shop-n1-0")["metadata"]

    def is_replaced():
        return [pod for pod in namespace.all("pods").values() if pod["metadata"]["uid"] != before["metadata"]["uid"]]

    drive(runner, [consumer(1)], is_replaced)


def test_a_pod_has_its_nodes_memory_limit_and_the_operators_grants(bench):
    runner = bench.runner(container={"resources": {"limits": {"memory": "4Gi"}}}, sandbox_read=["/models"])
    wanted = [consumer(1), consumer(2, memory=8 * 2**30), consumer(3, memory=128 * 2**20)]
    drive(runner, wanted, lambda: len(bench.namespace.all("pods")) == 3)
    containers = [pod["spec"]["containers"][0] for _, pod in sorted(bench.namespace.all("pods").items())]
    sizes = [
        [parse_quantity(each["resources"][kind]["memory"]) / 2**20 for kind in ("requests", "limits")]
        for each in containers
    ]
    assert sizes == [[256, 4096], [256, 8192], [128, 128]]
    variables = {each["name"]: each for each in containers[0]["env"]}
    assert variables["DUTO_MEMORY_LIMIT"]["valueFrom"]["resourceFieldRef"]["resource"] == "limits.memory"
    grants = json.loads(variables["DUTO_SANDBOX"]["value"])
    assert grants == {"read": ["/models"], "write": ["/dev/shm"], "withheld": ["/run/duto"]}


def test_status_says_what_keeps_a_node_from_running(bench):
    namespace, runner = bench.namespace, bench.runner()
    huge = replace(consumer(1), secrets={"file": "hush" * 300_000})
    wanted = [huge, consumer(2)]

    def report(node):
        return runner.replicas(NodeRef("shop", node))[0].report

    drive(runner, wanted, lambda: report(1).state == "failing" and namespace.all("pods"))
    assert "1048576 bytes" in report(1).error
    assert "hush" not in report(1).error

    crash = json.dumps({"time": time.time(), "level": "error", "event": "OSError: no room"})
    backoff = {"waiting": {"reason": "CrashLoopBackOff"}}
    for state, last, expected in [
        ({"waiting": {"reason": "ImagePullBackOff", "message": "no such image"}}, {}, "no such image"),
        (backoff, {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}, "ran out of memory"),
        (backoff, {"terminated": {"exitCode": 1, "message": crash}}, "exited with status 1: OSError: no room"),
    ]:
        container = {"name": "node", "image": "i", "imageID": "", "ready": False, "restartCount": 0}
        status = {"containerStatuses": [container | {"state": state, "lastState": last}]}
        namespace.call("PATCH", "pods/duto-shop-n2-0/status", {"status": status})
        wait_for(lambda: expected in (report(2).error or ""), what=expected)  # noqa: B023
        assert report(2).state == "failing"
        assert runner.replicas(NodeRef("shop", 2))[0].out_of_memory == ("memory" in expected)

    namespace.call("POST", "resourcequotas", {"metadata": {"name": "full"}, "spec": {"hard": {"pods": "1"}}})
    wanted = [consumer(2), consumer(3), listener(4)]
    drive(runner, wanted, lambda: all("quota" in (report(node).error or "") for node in (3, 4)))


def test_an_autoscaler_owns_the_number_of_copies(bench, cluster):
    namespace = bench.namespace
    assert choose_scaling(bench.api(), "auto") == "duto"
    with pytest.raises(DeployError, match="has no KEDA"):
        choose_scaling(bench.api(), "keda")

    runner = bench.runner(scaling="hpa")
    wanted = [listener(1, max_copies=3), consumer(2, copies=2, max_copies=6), consumer(3)]
    scalers = drive(runner, wanted, lambda: runner.settled() and namespace.all("horizontalpodautoscalers"))
    assert {
        name: (each["spec"]["scaleTargetRef"]["kind"], each["spec"]["minReplicas"], each["spec"]["maxReplicas"])
        for name, each in scalers.items()
    } == {"duto-shop-n1": ("Deployment", 1, 3), "duto-shop-n2": ("StatefulSet", 2, 6)}

    # Its choice outlasts a new version, but not a lower limit, and a node that is held has no autoscaler.
    namespace.call("PATCH", "statefulsets/duto-shop-n2/scale", {"spec": {"replicas": 5}})
    drive(runner, wanted, lambda: len(runner.replicas(wanted[1].ref)) == 5)
    wanted[1] = replace(wanted[1], spec=edited(wanted[1].spec, generation=2))
    drive(runner, wanted, lambda: runner.live()[wanted[1].ref] == dict.fromkeys(range(5), wanted[1].spec))
    assert bench.copies()["duto-shop-n2"] == 5
    wanted[:2] = replace(wanted[0], copies=0), replace(wanted[1], max_copies=3)
    drive(
        runner, wanted, lambda: bench.copies()["duto-shop-n2"] == 3 and not bench.copies("deployments")["duto-shop-n1"]
    )
    assert list(namespace.all("horizontalpodautoscalers")) == ["duto-shop-n2"]

    with ExitStack() as stack:
        for kind in ("ScaledObject", "TriggerAuthentication"):
            stack.callback(cluster.call, "DELETE", define_keda_kind(cluster, kind))
        runner = bench.runner(scaling=choose_scaling(bench.api(), "auto"))
        kafka = {"bootstrap.servers": "b:9093", "security.protocol": "SASL_SSL", "sasl.mechanism": "SCRAM-SHA-512"}
        kafka |= {"sasl.username": "duto", "sasl.password": "hush"}
        wanted = [listener(1, max_copies=3), consumer(2, max_copies=4, kafka=kafka)]
        scaled = drive(runner, wanted, lambda: namespace.all("scaledobjects"))["duto-shop-n2"]
        (trigger,) = scaled["spec"]["triggers"]
        expected = {"consumerGroup": "g", "topic": "t", "bootstrapServers": "b:9093", "excludePersistentLag": "true"}
        assert (expected.items() <= trigger["metadata"].items(), "hush" in json.dumps(scaled)) == (True, False)
        keys = namespace.all("triggerauthentications")[trigger["authenticationRef"]["name"]]["spec"]["secretTargetRef"]
        assert {key["parameter"]: namespace.secret(key["name"])[key["key"]] for key in keys} == {
            "sasl": b"scram_sha512",
            "tls": b"enable",
            "username": b"duto",
            "password": b"hush",
        }
        assert list(namespace.all("horizontalpodautoscalers")) == ["duto-shop-n1"]

        runner = bench.runner(scaling="duto")
        kinds = ("scaledobjects", "triggerauthentications", "horizontalpodautoscalers")
        drive(runner, wanted, lambda: not any(map(namespace.all, kinds)) and bench.copies() == {"duto-shop-n2": 1})


def define_keda_kind(cluster, kind):
    """Defines KEDA's resource kind, with no schema and no operator. Returns the definition's path."""
    plural, root = f"{kind.lower()}s", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}]
    spec = {"group": "keda.sh", "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions}
    cluster.call("POST", root, {"metadata": {"name": f"{plural}.keda.sh"}, "spec": spec})
    wait_for(lambda: plural in cluster.http.get("/apis/keda.sh/v1alpha1").text)
    return f"{root}/{plural}.keda.sh"


def test_the_chart_s_account_may_do_no_more_than_the_runner_needs(cluster):
    home, nodes = cluster.namespace(), cluster.namespace()
    certificates = {"caSecret": "ca", "clientSecret": "client", "replicationFactor": 2}
    values = REQUIRED | {"replicas": 0, "kafka": REQUIRED["kafka"] | certificates}
    home.install(**values, nodes={"namespace": nodes.name, "scaling": "duto"})

    def may(verb, resource, namespace=nodes.name, group=""):
        resource, _, part = resource.partition("/")
        asked = {"verb": verb, "group": group, "resource": resource, "subresource": part, "namespace": namespace}
        spec = {"user": f"system:serviceaccount:{home.name}:duto", "resourceAttributes": asked}
        return cluster.call("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec})["status"][
            "allowed"
        ]

    wait_for(lambda: may("list", "secrets") and may("get", "pods/log"))
    for denied in [
        ("list", "secrets", home.name),
        ("list", "pods", ""),
        ("create", "pods"),
        ("create", "pods/exec"),
        ("create", "serviceaccounts/token"),
        ("create", "rolebindings", nodes.name, "rbac.authorization.k8s.io"),
        ("create", "horizontalpodautoscalers", nodes.name, "autoscaling"),
    ]:
        assert not may(*denied), denied

    for missing in REQUIRED:
        refused = cluster.helm("template", values={key: value for key, value in REQUIRED.items() if key != missing})
        assert (refused.returncode, f"set {missing}" in refused.stderr) == (1, True)


def test_up_names_what_the_kubernetes_runner_lacks(cluster, tmp_path):
    duto, namespace = Duto(tmp_path / "home"), cluster.namespace()
    flags = ("--kafka", "127.0.0.1:1", "--image", "duto:test")

    def refusal(*flags, **env):
        done = duto.cli("up", "--port", 0, "--runner", "kubernetes", *flags, env={"COLUMNS": "1000"} | env)
        assert (done.returncode, "Traceback" in done.stderr) == (1, False), done.stderr
        return done.stderr

    assert "give --kafka; pods need an image" in refusal(KUBECONFIG=str(tmp_path / "none"))
    assert "DUTO_KUBERNETES_POD" in refusal(*flags, DUTO_KUBERNETES_POD="{", KUBECONFIG=str(tmp_path / "none"))
    assert "Set KUBECONFIG" in refusal(*flags, KUBECONFIG=str(tmp_path / "none"))
    wait_for(lambda: namespace.all("serviceaccounts", ""))
    assert "chart's Role" in refusal(*flags, KUBECONFIG=str(namespace.kubeconfig("default")))
