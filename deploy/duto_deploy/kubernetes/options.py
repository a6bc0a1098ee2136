"""Holds the Kubernetes options that are the same for every node of one Duto."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True, kw_only=True)
class Options:
    store: str
    """The identity of the control plane's store."""
    key: str = field(repr=False)
    """The key of the hash in a Secret's name. Without one, the name would let anyone test guesses at the content."""
    image: str
    scaling: Literal["duto", "keda", "hpa"] = "duto"
    lag_per_copy: int = 1000
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)
    sandbox_read: Sequence[str] = ()
    sandbox_write: Sequence[str] = ()
    """The paths within a pod that functions may write, as `sandbox_read` has those that they may read."""
    pod: Mapping[str, Any] = field(default_factory=dict)
    """A patch for each pod template. The next two are patches for each container and each Service."""
    container: Mapping[str, Any] = field(default_factory=dict)
    service: Mapping[str, Any] = field(default_factory=dict)
