"""Provides the conformance suites that every node type must pass, Duto's own and yours. It needs `duto[testing]`.

Each suite runs the node in real processes against a real Kafka, kills it, and makes its server unavailable. Subclass
the suite under a name that starts with `Test`, and provide its fixture, as well as one called `bootstrap_servers`.

| Node | Suite | Fixture | It returns |
|---|---|---|---|
| Input or Listener | `InputConformance` | `origin` | Your subclass of `Origin` |
| Transform | `TransformConformance` | `specimen` | A `Specimen` |
| Output | `OutputConformance` | `destination` | Your subclass of `Destination` |
"""

from duto_runtime.testing.destination import Destination
from duto_runtime.testing.inputs import InputConformance
from duto_runtime.testing.origin import Origin
from duto_runtime.testing.outputs import OutputConformance
from duto_runtime.testing.transforms import Specimen, TransformConformance

__all__ = ["Destination", "InputConformance", "Origin", "OutputConformance", "Specimen", "TransformConformance"]
