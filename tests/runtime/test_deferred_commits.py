"""Tests that under a backlog, a Transform's batch is committed while the node works on the next."""

import signal

import pytest

from duto_runtime.delivery.transactional import BACKLOG
from duto_runtime.testing.transforms import Specimen, TransformTrial


@pytest.mark.parametrize("fault", ["dies_before", "dies_after", "does_not_wait", "hides_a_failed_commit"])
def test_a_deferred_commit_loses_and_repeats_nothing(sample_rig, tmp_path, fault):
    rig, marker = sample_rig("transform.waiter"), tmp_path / "struck"
    rig.change(config={"fault": fault, "marker": str(marker)})
    trial = TransformTrial(rig, Specimen(type=rig.spec.type, config={}))
    trial.send(10 * BACKLOG)
    copy = trial.start()
    rig.wait(marker.exists, "the fault")
    if fault.startswith("dies"):
        assert rig.wait(copy.popen.poll, "the copy to die") == -signal.SIGKILL
        copy = trial.start()
    trial.require_all()
    assert copy.failures() == (fault == "hides_a_failed_commit")
