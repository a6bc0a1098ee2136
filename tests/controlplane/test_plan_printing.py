"""Checks how the CLI prints a plan."""

import pytest

from duto_controlplane.cli.plans import show_plan


@pytest.mark.parametrize(
    ("count", "exact", "unread", "read"),
    [
        (1, True, "1 unread message", "1 message"),
        (2000, True, "2,000 unread messages", "2,000 messages"),
        (80_018, False, "up to 80,018 unread messages", "up to 80,018 messages"),
    ],
)
def test_counts_agree_with_their_nouns_and_an_upper_bound_is_marked(capsys, count, exact, unread, read):
    topic = {"action": "delete", "name": "p-n1-out", "unread": count, "exact": exact}
    replay = {"node": 3, "messages": count, "start": "from the beginning", "repeated": None}
    replay |= {"holds_beginning": True, "on_reload": None, "exact": exact}
    plan = {"plan_id": "a", "version": 2, "nodes": [], "warnings": [], "data_loss": []}
    show_plan(plan | {"topics": [topic], "replays": [replay]})
    assert capsys.readouterr().out.splitlines()[1:] == [
        f"  delete   topic p-n1-out, with {unread}",
        f"  replay   n3 reads {read} from the beginning",
    ]
