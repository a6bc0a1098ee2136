"""Tests what the manifests must say, where a cluster could show it only in a race."""

from duto_deploy.kubernetes.api import DEPLOYMENT
from duto_deploy.kubernetes.manifests import manifests
from duto_deploy.kubernetes.options import Options
from duto_deploy.runner import Workload
from duto_runtime.sdk.spec import Address, Spec, Target


def test_a_restarted_listener_that_dedupes_does_not_take_its_slot_back():
    names = {"pipeline": "p", "pipeline_id": "id", "state_topic": "state", "dead_letter_topic": "dead"}
    spec = Spec(node=1, type="input.http", config={}, listen=Address("::", 80), delivery_ids=Target("t", "id"), **names)
    objects = manifests(Workload(spec, {}, 1), Options(store="s", key="k", image="duto")).objects
    [deployment] = [each for (kind, _), each in objects.items() if kind == DEPLOYMENT]
    assert "--fenced-file" in deployment["spec"]["template"]["spec"]["containers"][0]["args"]
