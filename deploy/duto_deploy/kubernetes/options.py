"""What is the same for every node of one Duto."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True, kw_only=True)
class Options:
    store: str
    """The identity of the control plane's store."""
    key: str = field(repr=False)
    """Keys the hash in a Secret's name, so that the name is no way to test guesses at its content."""
    image: str
    scaling: Literal["duto", "keda", "hpa"] = "duto"
    lag_per_copy: int = 1000
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)
    sandbox_read: Sequence[str] = ()
    sandbox_write: Sequence[str] = ()
    """Paths within a pod."""
    pod: Mapping[str, Any] = field(default_factory=dict)
    """Merged into each pod template, as the next two are into each container and Service."""
    container: Mapping[str, Any] = field(default_factory=dict)
    service: Mapping[str, Any] = field(default_factory=dict)
