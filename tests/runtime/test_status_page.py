"""Tests that the texts that a copy reports or stores keep their ids where they should, and never a secret."""

import hashlib
from types import SimpleNamespace

import pytest

from duto_i18n import tr
from duto_runtime import Message, Misconfigured
from duto_runtime.kafka.dead_letters import DeadLetter, Skip
from duto_runtime.kafka.decisions import Choices, Decisions
from duto_runtime.process.status import Status
from duto_runtime.sdk.errors import Undecided
from duto_runtime.sdk.spec import Report, Spec
from duto_runtime.secrets.redaction import Redactor

SPEC = Spec(pipeline="p", pipeline_id="p1", node=2, type="t", config={}, state_topic="s", dead_letter_topic="d")


def test_the_status_page_carries_an_errors_id_and_parameters_without_the_secret():
    (redact := Redactor()).add(["hunter2-secret"])
    status = Status(SPEC, redact)
    cause = tr("the password {password} was refused", password="hunter2-secret")
    status.failed(Misconfigured(tr("cannot sign in at port {port}: {cause}", port=5432, cause=cause)))

    code, _, body = status.page("/status")
    error = Report.decode(body).error

    assert (code, b"hunter2" in body) == (200, False)
    assert error == "cannot sign in at port 5432: the password *** was refused"
    assert (error.id, error.parameters["port"]) == ("cannot sign in at port {port}: {cause}", 5432)
    assert error.parameters["cause"].id == "the password {password} was refused"
    assert error.parameters["cause"].parameters == {"password": "***"}


def test_a_dead_letter_that_is_held_back_stores_its_marked_reason_as_plain_text():
    skip = Skip("uncertain", tr("{message} may be a newer message for the same row", message="in 0@6"))
    _, value = DeadLetter.held_back(Message(b"7", b"{}"), skip, SPEC).record()
    assert DeadLetter.decode(value).skip == skip


def test_a_decision_has_a_stable_id_and_warns_of_the_cause_alone_once_it_is_accepted():
    accepted, warnings = set(), []
    decisions = Decisions(SPEC, SimpleNamespace(is_accepted=accepted.__contains__), warnings.append)
    texts = {"cause": "it is gone", "fix": "Restore it", "choices": Choices("replay", "resume")}
    with pytest.raises(Undecided, match=r"^it is gone\. Restore it\. Or choose: replay\. resume$") as raised:
        decisions.require("checkpoints", **texts)
    assert raised.value.id == hashlib.sha256(b"(1, 'checkpoints')").hexdigest()[:16]

    accepted.add(raised.value.id)
    decisions.require("checkpoints", **texts)
    assert warnings == ["it is gone. An operator has chosen to continue"]
