"""What the reconciler asks of a place where nodes run."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from duto_runtime.sdk.spec import Report, Spec


class NodeRef(NamedTuple):
    pipeline: str
    node: int


@dataclass(frozen=True)
class Workload:
    """A node as it should run: slots 0 to `copies` - 1. With no copies, its endpoint stays open and senders wait."""

    spec: Spec
    secrets: Mapping[str, str] = field(repr=False)
    """The files of its secrets folder, by name."""
    copies: int
    max_copies: int = 1
    """For a runner that `scales`: how far it may go. `copies` is then the least."""

    @property
    def ref(self) -> NodeRef:
        return NodeRef(self.spec.pipeline, self.spec.node)


@dataclass(frozen=True)
class Replica:
    """One slot. It has no pid while it waits to be started again, and none on Kubernetes, where it has a `pod`."""

    slot: int
    pid: int | None
    restarts: int
    report: Report
    pod: str | None = None
    out_of_memory: bool = False
    """Its last restart was for passing its memory limit."""


class Runner(Protocol):
    """`apply` and `close` are called from one thread, the rest from any."""

    scales: bool
    """It adds and removes copies by itself, so the control plane must not."""

    def apply(self, workloads: Sequence[Workload]) -> None:
        """Take one step towards running exactly these, without waiting for any process.

        A copy is replaced when its spec or secrets differ, and its replacement starts only after it has exited,
        unless it listens and the runner has no other way to refuse no connection.
        Nodes may outlive a runner, so the first call must wait until it is known what should run.
        """

    def live(self) -> Mapping[NodeRef, Mapping[int, Spec]]:
        """For each node, the spec of every slot that has a process, those still draining included."""

    def settled(self) -> bool:
        """False while a copy drains or waits to start, so that `apply` has more to do soon."""

    def replicas(self, ref: NodeRef) -> list[Replica]:
        """Ask each slot how it is. One that is being replaced, or does not answer yet, is `starting`."""

    def host(self, ref: NodeRef) -> str | None:
        """The name at which senders reach the node's endpoint. None means the address in its spec."""

    def hangs(self) -> list[tuple[Spec, int, str]]:
        """The copies that it has killed as hung since the last call, each with its slot and the cause."""

    def logs(self, ref: NodeRef, limit: int, after: float = 0.0) -> list[dict[str, Any]]:
        """The node's last records later than `after`, oldest first, across its copies and their restarts.

        Each has `time` (seconds since 1970), `level`, `event` and `slot`, and may have more.
        """

    def forget(self, keep: Collection[NodeRef]) -> None:
        """Remove the logs of every node that is neither among these nor live."""

    def close(self) -> None:
        """Let go. Nodes that cannot outlive the runner are drained and waited for; the others keep running."""
